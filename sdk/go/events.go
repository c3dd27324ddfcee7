package shardwright

import (
	"context"
	"iter"
	"time"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// Event is one of the cluster's last 1,000 decisions.
type Event struct {
	// ID rises by one with each event of an epoch.
	ID uint64
	At time.Time
	// Collection and Node are set if it concerns one.
	Collection, Node string
	// Message and Reason say what was decided and why, for people.
	Message, Reason string
}

func eventFrom(e *pb.Event) Event {
	return Event{e.Id, moment(e.AtMs), e.GetCollection(), e.GetNode(), e.Message, e.Reason}
}

// Events lists recent decisions, the oldest first.
func (c *Client) Events(ctx context.Context) ([]Event, error) {
	return list(ctx, c, pb.Placement_ListEvents_FullMethodName, &pb.ListEventsRequest{}, (*pb.EventPage).GetEvents, eventFrom)
}

// FollowEvents yields recent decisions, and then each new one. It ends as [Client.WatchRoutes] does.
func (c *Client) FollowEvents(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		request := &pb.ListEventsRequest{Follow: true}
		w := &watch{client: c, method: pb.Placement_ListEvents_FullMethodName, request: request}
		defer w.close()
		var epoch uint64
		for {
			var page pb.EventPage
			err := w.retry(ctx, c.timeout, func(attempts *rpc.Attempts) error { return w.next(ctx, attempts, &page) })
			if err != nil {
				yield(Event{}, err)
				return
			}
			restored := page.Epoch != epoch && request.After > 0
			if epoch = page.Epoch; restored {
				// It has another history, which is read from its start.
				request.After = 0
				w.close()
				continue
			}
			for _, event := range page.Events {
				if request.After = event.Id; !yield(eventFrom(event), nil) {
					return
				}
			}
		}
	}
}
