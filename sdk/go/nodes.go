package shardwright

import (
	"cmp"
	"context"
	"errors"
	"time"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// NodeState says whether a node has a lease, and takes work.
type NodeState string

const (
	NodeUp       NodeState = "up"
	NodeDraining NodeState = "draining"
	NodeDown     NodeState = "down"
)

// PermitState is empty for a node that has no permit to stop.
type PermitState string

const (
	// PermitUnused expires unless the node is stopped.
	PermitUnused PermitState = "unused"
	// PermitUsed lasts until the node is ready again, or is removed.
	PermitUsed PermitState = "used"
)

// Node is a worker, as the cluster sees it.
type Node struct {
	ID, Service, Address string
	State                NodeState
	// Group is empty for a streaming node, one that serves no reads, and one that no group admits.
	Group  string
	Labels map[string]string
	// Roles has "data" if it may own channels, and "query" if it may hold readers and segments.
	Roles     []string
	Streaming bool
	Capacity  uint32
	// MaxRows is nil without a limit.
	MaxRows   *uint64
	Resources map[string]ResourceUse

	// OutOfTouch says that it still has a lease, but the leader cannot reach it.
	OutOfTouch bool
	Cordoned   bool
	// Drained says that its drain has left nothing on it.
	Drained bool
	// SafeToStop says that it holds nothing by its own report, and will be given nothing.
	SafeToStop bool
	Permit     PermitState
	// Restarting says that it has stopped with a grace period, and is not ready again yet.
	Restarting bool

	// These count its assignments. A move in flight counts as done.
	Owners, Standbys, Readers, Segments, Rows uint64
}

// ResourceUse is a node's use of one resource.
type ResourceUse struct {
	// Used is the sum of its assignments' average use.
	Used float64
	// Amount is what the node has declared, or 0 for no limit.
	Amount float64
	// Old says that the node has stopped reporting, so Used is its last figure.
	Old bool
}

func nodeFrom(n *pb.Node) Node {
	return Node{
		ID: n.Id, Service: cmp.Or(n.GetService(), "default"), Address: n.Address, State: word[NodeState](n.State),
		Group: n.GetGroup(), Labels: n.Labels, Roles: n.Roles, Streaming: n.Streaming, Capacity: n.Capacity, MaxRows: n.MaxRows,
		Resources:  eachValue(n.Resources, func(r *pb.ResourceUse) ResourceUse { return ResourceUse{r.Used, r.GetAmount(), r.Old} }),
		OutOfTouch: n.GetOutOfTouch(), Cordoned: n.Cordoned, Drained: n.GetDrained(), SafeToStop: n.SafeToStop,
		Permit: word[PermitState](n.GetPermit()), Restarting: n.Restarting,
		Owners: n.Owners, Standbys: n.Standbys, Readers: n.Readers, Segments: n.Segments, Rows: n.Rows,
	}
}

// Nodes lists the nodes, in order of id.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	return list(ctx, c, pb.Placement_ListNodes_FullMethodName, &pb.ListNodesRequest{}, (*pb.NodePage).GetNodes, nodeFrom)
}

// DrainNode moves everything off a node, and gives it nothing until it is undrained. It returns once that is recorded.
// To wait for the end, poll [Client.Nodes] for [Node.SafeToStop]: [Client.WaitForNode] does not wait for it.
func (c *Client) DrainNode(ctx context.Context, node string) (Changed, error) {
	return c.change(ctx, pb.Placement_DrainNode_FullMethodName, &pb.NodeRequest{Node: node})
}

// UndrainNode ends a drain.
func (c *Client) UndrainNode(ctx context.Context, node string) (Changed, error) {
	return c.change(ctx, pb.Placement_UndrainNode_FullMethodName, &pb.NodeRequest{Node: node})
}

// CordonNode gives a node nothing new, and leaves it what it has.
func (c *Client) CordonNode(ctx context.Context, node string) (Changed, error) {
	return c.change(ctx, pb.Placement_CordonNode_FullMethodName, &pb.NodeRequest{Node: node})
}

// UncordonNode ends a cordon.
func (c *Client) UncordonNode(ctx context.Context, node string) (Changed, error) {
	return c.change(ctx, pb.Placement_UncordonNode_FullMethodName, &pb.NodeRequest{Node: node})
}

// RemoveNode removes a node from the cluster, and tells it to stop.
func (c *Client) RemoveNode(ctx context.Context, node string) (Changed, error) {
	return c.change(ctx, pb.Placement_RemoveNode_FullMethodName, &pb.NodeRequest{Node: node})
}

// LabelNode sets some labels of a node, and removes others by key. The edits outlast its restarts.
func (c *Client) LabelNode(ctx context.Context, node string, set map[string]string, remove ...string) (Changed, error) {
	return c.change(ctx, pb.Placement_LabelNode_FullMethodName, &pb.LabelNodeRequest{Node: node, Set: set, Remove: remove})
}

// PermitNodes asks for permission to stop these nodes, and gets it for all or for none. A permit that is not used within
// ttl expires, which is 10 minutes for 0, and asking again renews it. A refusal is an [ErrConflict] that names the node
// or channel in the way.
func (c *Client) PermitNodes(ctx context.Context, ttl time.Duration, nodes ...string) (Changed, error) {
	if err := c.requireVersion2(ctx); err != nil {
		return Changed{}, err
	}
	return c.askForPermits(ctx, ttl, nodes)
}

func (c *Client) askForPermits(ctx context.Context, ttl time.Duration, nodes []string) (Changed, error) {
	ttlMs, err := millis("a permit's ttl", ttl)
	if err != nil {
		return Changed{}, err
	}
	return c.change(ctx, pb.Placement_PermitNodes_FullMethodName, &pb.PermitNodesRequest{Nodes: nodes, TtlMs: ttlMs})
}

// WaitForPermits is like [Client.PermitNodes], but keeps asking until ctx ends. Its error then has the last refusal.
func (c *Client) WaitForPermits(ctx context.Context, ttl time.Duration, nodes ...string) (Changed, error) {
	if err := c.requireVersion2(ctx); err != nil {
		return Changed{}, err
	}
	var refusal error
	for {
		// Asking again is safe even if the outcome was unknown.
		changed, err := c.askForPermits(ctx, ttl, nodes)
		if errors.Is(err, ErrConflict) {
			refusal = err
		} else if !fault.IsTemporary(err) {
			return changed, err
		}
		if cause := rpc.Sleep(ctx, pollInterval); cause != nil {
			return Changed{}, fault.Of(err).Kind.New("no permit was given: %v", cmp.Or(refusal, err)).Because(cause)
		}
	}
}

// UnpermitNodes gives permits back, used or not. A node without one is no error.
func (c *Client) UnpermitNodes(ctx context.Context, nodes ...string) (Changed, error) {
	return c.changeIn2(ctx, true, pb.Placement_UnpermitNodes_FullMethodName, &pb.UnpermitNodesRequest{Nodes: nodes})
}

// ServiceConfig is a service's configuration.
type ServiceConfig struct {
	// MaxUnavailable is its budget of permits, such as "2" or "25%". The default is 10%, and at least one.
	MaxUnavailable string
}

func (s ServiceConfig) wire() *pb.ServiceConfig {
	return &pb.ServiceConfig{MaxUnavailable: optional(s.MaxUnavailable)}
}

// Service is a kind of worker. A node runs one, and a collection belongs to one.
type Service struct {
	Name string
	ServiceConfig
	Nodes, NodesUp, Collections uint32
	// Unavailable counts its nodes that count against the budget.
	Unavailable uint32
	// Joining says that its join window is open, so its placement waits.
	Joining bool
}

// SetService replaces a service's configuration.
func (c *Client) SetService(ctx context.Context, name string, config ServiceConfig) (Changed, error) {
	return c.changeIn2(ctx, true, pb.Placement_SetService_FullMethodName, &pb.SetServiceRequest{Name: name, Config: config.wire()})
}

// Services lists the services, in order of name.
func (c *Client) Services(ctx context.Context) ([]Service, error) {
	services, err := call(ctx, c, rpc.Read, pb.Placement_ListServices_FullMethodName, &pb.ListServicesRequest{}, func(list *pb.ServiceList) []Service {
		return each(list.Services, func(s *pb.Service) Service {
			return Service{s.Name, ServiceConfig{s.MaxUnavailable}, s.Nodes, s.NodesUp, s.Collections, s.Unavailable, s.Joining}
		})
	})
	if errors.Is(err, ErrInvalid) {
		return c.servicesFromStatus(ctx)
	}
	return services, err
}
