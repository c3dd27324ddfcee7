package shardwright

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"shardwright.example/shardwright/internal/fault"
)

// Read runs request on the best replica of the channel that a key belongs to, and returns the first answer.
//
// If the request fails, the next replica is tried at once. If it takes longer than [RouterConfig.HedgeAfter], the next
// is tried beside it. Either way that route's nodes are avoided for a second, and then one request probes them. When
// every replica has failed, the table is refreshed and each gets one more try. Those that failed also get one more if
// the rest are slow.
//
// So request must be safe to repeat, to run concurrently and to abandon: its context ends when Read returns. Return an
// error that no other replica could mend, such as a bad query, as part of T. The channel can be split or merged during
// the call, so take it from [Picked].
//
// Read fails with the last request's error, or with [ErrUnavailable] if the channel has no route or no replica answers
// in time. If ctx has no deadline, that is [Config.Timeout].
func Read[T any](ctx context.Context, r *Router, key string, request func(context.Context, Picked) (T, error)) (T, error) {
	hash := Hash(key)
	return read(ctx, r, func() uint32 { return r.Routes().LocateHash(hash).Channel }, request)
}

// ReadChannel is like [Read], for a channel by its number.
func ReadChannel[T any](ctx context.Context, r *Router, channel uint32, request func(context.Context, Picked) (T, error)) (T, error) {
	return read(ctx, r, func() uint32 { return channel }, request)
}

// try is one request of a read.
type try struct {
	route   Picked
	running bool
	// It has failed, and the same route may be tried again.
	mayRetry bool
}

// blocks reports whether a route must not be tried beside or after this. A replica has one request at a time while its
// reader stays the same, and is asked again only when its route has changed.
func (t *try) blocks(route Picked) bool {
	if t.route.Channel != route.Channel || t.route.Replica != route.Replica || t.route.Node != route.Node {
		return false
	}
	return t.running || !t.mayRetry && reflect.DeepEqual(t.route.ReaderRoute, route.ReaderRoute)
}

// lastFailure is the latest error of a user's request, which says more than a timeout does.
type lastFailure struct {
	node string
	err  error
}

// outOfTime is the error of a call whose context has ended.
func (f lastFailure) outOfTime(ctx context.Context, format string, channel uint32) error {
	message := fmt.Sprintf(format+": %v", channel, ctx.Err())
	if f.err != nil {
		message += fmt.Sprintf(" (last error, from %s: %v)", f.node, f.err)
	}
	return fault.Unavailable.New("%s", message).Because(ctx.Err())
}

func read[T any](ctx context.Context, r *Router, channel func() uint32, request func(context.Context, Picked) (T, error)) (none T, _ error) {
	type result struct {
		try    *try
		answer T
		err    error
	}
	ctx, cancel := context.WithTimeout(ctx, r.client.timeoutFor(ctx))
	defer cancel()
	results, hedge := make(chan result), time.NewTimer(r.hedgeAfter)
	defer hedge.Stop()

	var tries []*try
	var last lastFailure
	var running int
	var refreshed, retried bool
	for ctx.Err() == nil {
		// The table is read anew each time, so a route that appears during the call is tried too.
		untried := slices.DeleteFunc(r.Replicas(channel()), func(route Picked) bool {
			return slices.ContainsFunc(tries, func(t *try) bool { return t.blocks(route) })
		})
		switch {
		case len(untried) > 0:
			t := &try{route: untried[0], running: true}
			tries, running = append(tries, t), running+1
			r.order.trying(t.route)
			go func() {
				answer, err := request(ctx, t.route)
				select {
				case results <- result{t, answer, err}:
				case <-ctx.Done():
				}
			}()
		case running > 0:
		// What was asked for may have moved. A stale router would wait in vain.
		case !refreshed && !r.Stale() && r.Refresh(ctx) == nil:
			tries, refreshed = nil, true
			continue
		default:
			return none, cmp.Or(last.err, r.noRoute(channel()))
		}
		hedge.Reset(r.hedgeAfter)
		select {
		case <-ctx.Done():
		case <-hedge.C:
			// A replica in a zone that is cut off never fails, so it must not hold up the others' second try.
			if len(untried) == 0 && last.err != nil && !retried {
				retried = true
				for _, t := range tries {
					t.mayRetry = !t.running
				}
			}
		case result := <-results:
			result.try.running, running = false, running-1
			if result.err == nil {
				for _, overtaken := range tries[:slices.Index(tries, result.try)] {
					if overtaken.running {
						r.order.failed(overtaken.route)
					}
				}
				r.order.answered(result.try.route)
				return result.answer, nil
			}
			// A request that its caller gave up says nothing about the nodes.
			if ctx.Err() == nil {
				last = lastFailure{result.try.route.Node, result.err}
				r.order.failed(result.try.route)
			}
		}
	}
	return none, last.outOfTime(ctx, "no replica of channel %d answered", channel())
}

func (r *Router) noRoute(channel uint32) error {
	if r.Routes().Channel(channel) == nil {
		return fault.NotFound.New("the collection has no channel %d now: find a channel by its key", channel)
	}
	return fault.Unavailable.New("no replica serves channel %d: load the collection, and start a node", channel)
}
