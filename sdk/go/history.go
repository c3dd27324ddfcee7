package shardwright

import (
	"context"
	"fmt"
	"iter"
	"time"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// Cursor is an event's place in the history. Every member gives the same.
type Cursor struct {
	// Index is the log entry that it comes from, and Seq its position among that entry's events.
	Index uint64
	Seq   uint32
}

func (c Cursor) String() string { return fmt.Sprintf("%d.%d", c.Index, c.Seq) }

// HistoryEvent is something that happened to placement, with its cause. Fields that do not apply are zero.
type HistoryEvent struct {
	Cursor Cursor
	At     time.Time
	// Kind is a word such as "change", "moved", "node-down" or "gap". Later releases may add kinds.
	Kind                string
	Service, Collection string
	Channel             *uint32
	// Assignment is "owner", "reader", "segment" or "standby", for an event of one assignment.
	Assignment, Segment string
	Replica             *uint32
	// Node is the node concerned. From held the item last, and To holds it now.
	Node, From, To string
	Token          uint64
	// Message is for people, and its wording may change.
	Message string
	Cause   Cause
}

// Cause is the change, fault or imbalance that an event is followed back to.
type Cause struct {
	// Kind is a word such as "change", "node-died" or "imbalance". Later releases may add kinds.
	Kind string
	// Actor asked for the change. ActorSource says how that is known: "certificate", "token", "role" or "claim".
	Actor, ActorSource string
	// Node is the node at fault.
	Node string
	// Index and At are the log entry and the time of the cause itself.
	Index   uint64
	At      time.Time
	Message string
}

func historyEventFrom(e *pb.HistoryEvent) HistoryEvent {
	c := e.Cause
	return HistoryEvent{
		Cursor: Cursor{e.Index, e.Seq}, At: moment(e.AtMs), Kind: e.Kind,
		Service: e.GetService(), Collection: e.GetCollection(), Channel: e.Channel,
		Assignment: e.GetAssignment(), Segment: e.GetSegment(), Replica: e.Replica,
		Node: e.GetNode(), From: e.GetFrom(), To: e.GetTo(), Token: e.GetToken(), Message: e.Message,
		Cause: Cause{c.GetKind(), c.GetActor(), c.GetActorSource(), c.GetNode(), c.GetIndex(), moment(c.GetAtMs()), c.GetMessage()},
	}
}

// HistoryFilter selects the events that meet every condition that is set. A gap is listed whatever it might have held.
type HistoryFilter struct {
	Service, Collection string
	// Channel needs Collection.
	Channel *uint32
	// Node selects a node's own events, and the moves to and from it.
	Node string
	// Actor selects what this actor asked for, and what followed from that.
	Actor string
	// Since and Until are both included.
	Since, Until time.Time
	// Changes selects only what users asked for, refused or not. Steps adds every step of each assignment.
	Changes, Steps bool
	// After selects the events that follow one.
	After Cursor
	// Last selects only so many of the newest events so far.
	Last uint32
}

func (f HistoryFilter) wire() *pb.ListHistoryRequest {
	request := &pb.ListHistoryRequest{
		Service: optional(f.Service), Collection: optional(f.Collection), Channel: f.Channel, Node: optional(f.Node),
		Actor: optional(f.Actor), SinceMs: optional(unixMs(f.Since)), Changes: f.Changes, Steps: f.Steps, Last: optional(f.Last),
	}
	if !f.Until.IsZero() {
		request.UntilMs = new(unixMs(f.Until))
	}
	if f.After != (Cursor{}) {
		request.After = new(f.After.String())
	}
	return request
}

func unixMs(t time.Time) uint64 { return uint64(max(0, t.UnixMilli())) }

// History lists what has happened and why, the oldest first.
func (c *Client) History(ctx context.Context, filter HistoryFilter) ([]HistoryEvent, error) {
	return list(ctx, c, pb.Placement_ListHistory_FullMethodName, filter.wire(), (*pb.HistoryPage).GetEvents, historyEventFrom)
}

// FollowHistory yields the same as [Client.History], and then each new event. It misses and repeats none when it moves
// to another member, and ends as [Client.WatchRoutes] does.
func (c *Client) FollowHistory(ctx context.Context, filter HistoryFilter) iter.Seq2[HistoryEvent, error] {
	return func(yield func(HistoryEvent, error) bool) {
		request := filter.wire()
		request.Follow = true
		w := &watch{client: c, method: pb.Placement_ListHistory_FullMethodName, request: request}
		defer w.close()
		for {
			var page pb.HistoryPage
			err := w.retry(ctx, c.timeout, func(attempts *rpc.Attempts) error { return w.next(ctx, attempts, &page) })
			if err != nil {
				yield(HistoryEvent{}, err)
				return
			}
			for _, event := range each(page.Events, historyEventFrom) {
				if request.After, request.Last = new(event.Cursor.String()), nil; !yield(event, nil) {
					return
				}
			}
			// A page with no event can still say how far the member has read.
			if page.ResumeAfter != nil {
				request.After, request.Last = page.ResumeAfter, nil
			}
		}
	}
}

// AssignmentsAt lists the assignments as they were at a time. It fails with [ErrNotFound] if the history does not reach
// back that far without a gap.
func (c *Client) AssignmentsAt(ctx context.Context, filter AssignmentFilter, at time.Time) ([]Assignment, error) {
	request := &pb.ListAssignmentsAtRequest{AtMs: unixMs(at), Collection: optional(filter.Collection), Node: optional(filter.Node)}
	return list(ctx, c, pb.Placement_ListAssignmentsAt_FullMethodName, request, (*pb.AssignmentPage).GetAssignments, assignmentFrom)
}
