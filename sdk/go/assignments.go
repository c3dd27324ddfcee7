package shardwright

import (
	"context"

	"shardwright.example/shardwright/internal/pb"
)

// Kind is a kind of assignment.
type Kind string

const (
	// KindOwner is the one node that may act for a channel.
	KindOwner Kind = "owner"
	// KindReader serves a channel's reads in one replica.
	KindReader Kind = "reader"
	// KindSegment is a segment's copy in one replica.
	KindSegment Kind = "segment"
)

// AssignmentState says how far a node has got with an assignment.
type AssignmentState string

const (
	AssignmentLoading AssignmentState = "loading"
	AssignmentServing AssignmentState = "serving"
	// AssignmentReleasing is in no route any more, and the node has yet to release it.
	AssignmentReleasing AssignmentState = "releasing"
	// AssignmentWarming is a standby that is being prepared.
	AssignmentWarming AssignmentState = "warming"
	// AssignmentStandby is a warm standby.
	AssignmentStandby AssignmentState = "standby"
	// AssignmentLagging is a standby that is too far behind to take over.
	AssignmentLagging AssignmentState = "lagging"
)

// Item is something that the cluster places on a node.
type Item struct {
	Kind       Kind
	Collection string
	Channel    uint32
	// Segment is set for a segment, and Replica for a reader or a segment.
	Segment string
	Replica uint32
}

// Assignment is an item on a node.
type Assignment struct {
	Item
	Node  string
	State AssignmentState
	// Token is set for an owner, from its grant on.
	Token uint64
}

// AssignmentFilter narrows a listing by each field that is set.
type AssignmentFilter struct{ Collection, Node string }

// Assignments lists assignments in every state, standbys included, all as of one moment.
func (c *Client) Assignments(ctx context.Context, filter AssignmentFilter) ([]Assignment, error) {
	request := &pb.ListAssignmentsRequest{Collection: optional(filter.Collection), Node: optional(filter.Node), Standbys: true}
	return list(ctx, c, pb.Placement_ListAssignments_FullMethodName, request, (*pb.AssignmentPage).GetAssignments, assignmentFrom)
}

func assignmentFrom(a *pb.Assignment) Assignment {
	item := Item{word[Kind](a.Kind), a.Collection, a.Channel, a.GetSegment(), a.GetReplica()}
	return Assignment{item, a.Node, word[AssignmentState](a.State), a.GetToken()}
}

// Changed is the result of a change.
type Changed struct {
	DryRun bool
	// Warnings are for people, such as about replicas that must wait for more nodes.
	Warnings []string
	// Moves has the first 10,000 moves of a dry run, and MovesOmitted counts the rest.
	Moves        []Move
	MovesOmitted uint64
	// Changes has the first 1,000 commands that would do the same as a manifest, in its dry run, and ChangesOmitted
	// counts the rest. That is nil if changes are not listed: for any other call, and by a member of release 1.
	Changes        []string
	ChangesOmitted *uint64
}

// Move is a move of an item between nodes.
type Move struct {
	Item
	// Standby says that it is an owner's standby that moves.
	Standby bool
	// From is empty for a first placement, and To for a release.
	From, To string
}

func changedFrom(c *pb.Changed) Changed {
	moves := each(c.Moves, func(m *pb.Move) Move {
		return Move{Item{word[Kind](m.Kind), m.Collection, m.Channel, m.GetSegment(), m.GetReplica()}, m.Standby, m.GetFrom(), m.GetTo()}
	})
	return Changed{c.DryRun, c.Warnings, moves, c.MovesOmitted, c.Changes, c.ChangesOmitted}
}

// MoveOwner moves a channel's owner from one node to another, and pins it there against balancing. If to is empty, the
// planner chooses.
func (c *Client) MoveOwner(ctx context.Context, collection string, channel uint32, from, to string) (Changed, error) {
	return c.move(ctx, collection, from, to, &pb.MoveAssignmentsRequest{What: &pb.MoveAssignmentsRequest_Owner{Owner: channel}})
}

// MoveReader is like [Client.MoveOwner], for a channel's reader.
func (c *Client) MoveReader(ctx context.Context, collection string, channel uint32, from, to string) (Changed, error) {
	return c.move(ctx, collection, from, to, &pb.MoveAssignmentsRequest{What: &pb.MoveAssignmentsRequest_Reader{Reader: channel}})
}

// MoveSegment is like [Client.MoveOwner], for a segment's copy.
func (c *Client) MoveSegment(ctx context.Context, collection, segment, from, to string) (Changed, error) {
	return c.move(ctx, collection, from, to, &pb.MoveAssignmentsRequest{What: &pb.MoveAssignmentsRequest_Segment{Segment: segment}})
}

// MoveAll is like [Client.MoveOwner], for all that a node holds of a collection.
func (c *Client) MoveAll(ctx context.Context, collection, from, to string) (Changed, error) {
	return c.move(ctx, collection, from, to, &pb.MoveAssignmentsRequest{What: &pb.MoveAssignmentsRequest_All{All: true}})
}

func (c *Client) move(ctx context.Context, collection, from, to string, request *pb.MoveAssignmentsRequest) (Changed, error) {
	request.Collection, request.From, request.To = collection, from, optional(to)
	return c.change(ctx, pb.Placement_MoveAssignments_FullMethodName, request)
}

// Unpin hands a collection's moved items back to the balancer.
func (c *Client) Unpin(ctx context.Context, collection string) (Changed, error) {
	return c.change(ctx, pb.Placement_Unpin_FullMethodName, &pb.UnpinRequest{Collection: collection})
}
