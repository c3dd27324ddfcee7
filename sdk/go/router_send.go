package shardwright

import (
	"context"
	"errors"
	"time"
)

// The longest wait for a new table before the same owner is asked again.
const resendAfter = 50 * time.Millisecond

// ErrRefused is what the request of [Send] returns, wrapped or not, if nobody acted on it: the node does not own the
// key, or no connection could be made.
var ErrRefused = errors.New("the node refused the request")

// Send runs request with the channel of a key and that channel's owner, and returns the answer.
//
// While the key has no owner it waits. If the request returns [ErrRefused], as it may after a move, a split or a merge,
// it is run again by a newer table. Any other error is returned at once, since the owner may have acted. The request's
// context ends when Send returns, so read a response's body within the request.
//
// If no owner has taken the request in time, Send fails with [ErrUnavailable], and quotes the last refusal. If ctx has
// no deadline, that time is [Config.Timeout].
func Send[T any](ctx context.Context, r *Router, key string, request func(ctx context.Context, channel uint32, owner OwnerRoute) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, r.client.timeoutFor(ctx))
	defer cancel()
	var last lastFailure
	hash := Hash(key)
	route := r.Routes().LocateHash(hash)
	for ; ctx.Err() == nil; route = r.awaitOtherRoute(ctx, hash, route) {
		if route.Owner == nil {
			continue
		}
		answer, err := request(ctx, route.Channel, *route.Owner)
		if !errors.Is(err, ErrRefused) {
			return answer, err
		}
		// The stream brings later changes by itself, also if this fails.
		if last.err == nil && !r.Stale() {
			_ = r.Refresh(ctx)
		}
		if last.err == nil || ctx.Err() == nil {
			last = lastFailure{route.Owner.Node, err}
		}
	}
	if route.Owner == nil {
		return none, last.outOfTime(ctx, "channel %d has no owner to take the request", route.Channel)
	}
	return none, last.outOfTime(ctx, "no owner of channel %d took the request", route.Channel)
}

// awaitOtherRoute returns a hash's route once that is not known any more, or after a short time.
func (r *Router) awaitOtherRoute(ctx context.Context, hash uint64, known *ChannelRoute) *ChannelRoute {
	for late := time.After(resendAfter); ; {
		view := r.view.Load()
		if route := view.routes.LocateHash(hash); route != known {
			return route
		}
		select {
		case <-view.replaced:
		case <-late:
			return known
		case <-ctx.Done():
			return known
		}
	}
}
