package shardwright

import (
	"context"
	"slices"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// Segment is a sealed piece of one channel's data.
type Segment struct {
	// ID is unique within its collection.
	ID      string
	Channel uint32
	Rows    uint64
	// Uses is what each copy is expected to use, until it reports. It needs cluster version 2.
	Uses map[string]float64
}

func (s Segment) hasUses() bool { return len(s.Uses) > 0 }

// EditSegments adds segments and drops others by id, in one commit that each route shows all at once.
func (c *Client) EditSegments(ctx context.Context, collection string, add []Segment, drop []string) (Changed, error) {
	request := &pb.EditSegmentsRequest{Collection: collection, Drop: drop}
	request.Add = each(add, func(s Segment) *pb.Segment {
		return &pb.Segment{Id: s.ID, Channel: s.Channel, Rows: s.Rows, Uses: s.Uses}
	})
	return c.changeIn2(ctx, slices.ContainsFunc(add, Segment.hasUses), pb.Placement_EditSegments_FullMethodName, request)
}

// Segments lists a collection's segments.
func (c *Client) Segments(ctx context.Context, collection string) ([]Segment, error) {
	return list(ctx, c, pb.Placement_ListSegments_FullMethodName, &pb.ListSegmentsRequest{Collection: collection},
		(*pb.SegmentPage).GetSegments, func(s *pb.Segment) Segment { return Segment{s.Id, s.Channel, s.Rows, s.Uses} })
}

// ReplicaState says how complete a replica is.
type ReplicaState string

const (
	// ReplicaWaiting has no node, or needs a reader or a segment that none of its nodes can take.
	ReplicaWaiting ReplicaState = "waiting"
	ReplicaLoading ReplicaState = "loading"
	// ReplicaServing has a complete route for every channel.
	ReplicaServing  ReplicaState = "serving"
	ReplicaRetiring ReplicaState = "retiring"
)

// Replica is one full readable copy of a collection.
type Replica struct {
	ID    uint32
	Group string
	State ReplicaState
	// RW lists the nodes that can be given work, and RO those that are being emptied.
	RW, RO []string
	// RWStreaming and ROStreaming are the same for streaming nodes.
	RWStreaming, ROStreaming []string
	// Served counts its readers and segments that serve, and Wanted those of a full copy.
	Served, Wanted uint64
	// Reason says why it is waiting.
	Reason string
}

// Replicas lists a collection's replicas, in order of id.
func (c *Client) Replicas(ctx context.Context, collection string) ([]Replica, error) {
	return call(ctx, c, rpc.Read, pb.Placement_ListReplicas_FullMethodName, &pb.ListReplicasRequest{Collection: collection},
		func(list *pb.ReplicaList) []Replica {
			return each(list.Replicas, func(r *pb.Replica) Replica {
				return Replica{
					ID: r.Id, Group: r.Group, State: word[ReplicaState](r.State), RW: r.Rw, RO: r.Ro,
					RWStreaming: r.RwStreaming, ROStreaming: r.RoStreaming, Served: r.Served, Wanted: r.Wanted, Reason: r.GetReason(),
				}
			})
		})
}

// TransferReplicas moves count of a collection's replicas from one group to another.
func (c *Client) TransferReplicas(ctx context.Context, collection, from, to string, count uint32) (Changed, error) {
	return c.change(ctx, pb.Placement_TransferReplicas_FullMethodName,
		&pb.TransferReplicasRequest{Collection: collection, From: from, To: to, Count: count})
}

// GroupConfig describes a resource group, which is a pool of nodes for replicas.
type GroupConfig struct {
	// The group takes nodes from others until it has Requests, and gives away those beyond Limits.
	Requests, Limits uint32
	// Labels must all be on a node.
	Labels map[string]string
	// TransferFrom and TransferTo are the groups that it prefers to take nodes from, and to give nodes to.
	TransferFrom, TransferTo []string
}

func (g GroupConfig) wire() *pb.GroupConfig {
	return &pb.GroupConfig{Requests: g.Requests, Limits: g.Limits, Labels: g.Labels, TransferFrom: g.TransferFrom, TransferTo: g.TransferTo}
}

// Group is a resource group.
type Group struct {
	Name string
	GroupConfig
	// Nodes lists those that are up.
	Nodes []string
}

// SetGroup creates a group, or replaces its configuration.
func (c *Client) SetGroup(ctx context.Context, name string, config GroupConfig) (Changed, error) {
	return c.change(ctx, pb.Placement_SetGroup_FullMethodName, &pb.SetGroupRequest{Name: name, Config: config.wire()})
}

// DropGroup drops a group that nothing names.
func (c *Client) DropGroup(ctx context.Context, name string) (Changed, error) {
	return c.change(ctx, pb.Placement_DropGroup_FullMethodName, &pb.DropGroupRequest{Name: name})
}

// TransferNodes moves count nodes between groups, by rewriting the requests and limits of both.
func (c *Client) TransferNodes(ctx context.Context, from, to string, count uint32) (Changed, error) {
	return c.change(ctx, pb.Placement_TransferNodes_FullMethodName, &pb.TransferNodesRequest{From: from, To: to, Count: count})
}

// Groups lists the resource groups, in order of name.
func (c *Client) Groups(ctx context.Context) ([]Group, error) {
	return list(ctx, c, pb.Placement_ListGroups_FullMethodName, &pb.ListGroupsRequest{}, (*pb.GroupPage).GetGroups,
		func(g *pb.Group) Group {
			return Group{g.Name, GroupConfig{g.Requests, g.Limits, g.Labels, g.TransferFrom, g.TransferTo}, g.Nodes}
		})
}
