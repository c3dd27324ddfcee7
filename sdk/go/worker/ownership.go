package worker

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/rpc"
)

// What [context.Cause] gives for an [Ownership], and for the context of [Handler.Own].
var (
	// ErrReleased says that the channel is being handed over, or has been.
	ErrReleased = errors.New("the channel was released")
	// ErrLost says that the lease or the release timeout ran out, or that the cluster was restored.
	ErrLost = errors.New("the ownership was lost")
)

// Ownership is the right to act for one channel, under one token. It is a [context.Context] that ends before the node's
// lease does, and so before another node can own the channel. One that has ended never resumes.
//
// Err and Done read the clock, so they are right straight after a freeze of the process too. A context that you derive
// from it learns of the end from a timer, which after a freeze can be a moment later.
//
// A process can still be paused between that check and acting. Where a late write would do harm, make it count only
// through [Ownership.Commit], or have the storage refuse tokens lower than the highest that it has seen.
type Ownership struct {
	// Assignment is the grant.
	Assignment

	ctx    context.Context
	cancel context.CancelCauseFunc
	lease  *lease
	// When it ends whatever renewals follow. It only falls.
	limit    atomic.Int64
	client   *shardwright.Client
	fail     func(failure string)
	failOnce sync.Once
	keys     keySample
}

func newOwnership(a *Assignment, lease *lease, client *shardwright.Client, fail func(string)) *Ownership {
	o := &Ownership{lease: lease, client: client, fail: fail}
	o.ctx, o.cancel = context.WithCancelCause(lease.ctx)
	o.limit.Store(math.MaxInt64)
	a.ownership = o
	o.Assignment = *a
	return o
}

// endBy is for the driver alone, which calls it again when that time has come.
func (o *Ownership) endBy(at time.Duration) {
	o.limit.Store(min(o.limit.Load(), int64(at)))
	if o.lease.now() >= at {
		o.cancel(ErrLost)
	}
}

func (o *Ownership) until() time.Duration {
	return time.Duration(min(o.lease.end.Load(), o.limit.Load()))
}

// check ends the context if its time has passed, without waiting for a timer.
func (o *Ownership) check() {
	if o.ctx.Err() != nil {
		return
	}
	if now := o.lease.now(); now >= time.Duration(o.limit.Load()) {
		o.cancel(ErrLost)
	} else if now >= o.until() {
		o.lease.check()
		// Another goroutine may be part of the way through ending the lease's contexts.
		if o.lease.ctx.Err() != nil {
			o.cancel(ErrLost)
		}
	}
}

// Done is closed when the ownership is over.
func (o *Ownership) Done() <-chan struct{} {
	o.check()
	return o.ctx.Done()
}

// Err is nil while this node owns the channel, and then [context.Canceled].
func (o *Ownership) Err() error {
	o.check()
	return o.ctx.Err()
}

// Deadline reports none, since each renewal moves the end. See [Ownership.LiveUntil].
func (o *Ownership) Deadline() (time.Time, bool) { return time.Time{}, false }

// Value gives the values of the context that was passed to [Run].
func (o *Ownership) Value(key any) any { return o.ctx.Value(key) }

// LiveUntil is the time until which no other node can own the channel, unless this one finishes releasing it first. It
// returns false once the ownership is over.
func (o *Ownership) LiveUntil() (time.Time, bool) {
	if o.Err() != nil {
		return time.Time{}, false
	}
	return o.lease.time(o.until()), true
}

// Owns reports whether this node may act for a key now: the ownership is live, and the key is in the channel's range.
// If not, refuse the request without acting on it, and [shardwright.Send] sends it again.
func (o *Ownership) Owns(key string) bool {
	return (o.Range == nil || o.Range.Contains(key)) && o.Err() == nil
}

// ReportKey counts one request for a key. Call it for every request, or for a fixed share of them: it keeps only a small
// sample. An automatic split then cuts where the requests divide evenly, and leaves a single hot key whole. The most
// frequent key is sent to the cluster, and of the others only hashes.
func (o *Ownership) ReportKey(key string) {
	hash := shardwright.Hash(key)
	if o.Range != nil && !o.Range.ContainsHash(hash) {
		return
	}
	if histogram := o.keys.add(key, hash, o.lease.now()); histogram != nil && o.Err() == nil {
		o.reporter.setHistogram(histogram)
	}
}

// Commit commits a new version of the channel, all or nothing: a checkpoint of at most 16 KiB, and any change of its
// segments. It returns the version's number.
//
// It goes on trying for as long as the ownership lasts, through elections and lost connections, and so takes no other
// context. It fails with [shardwright.ErrStaleToken] if the ownership is over and the commit did not count.
//
// After [shardwright.ErrUnknown] it may have counted, and may still count until the cluster has ended the ownership.
// Keep the files of both versions: only the next owner's checkpoint is sure to show which one holds.
func (o *Ownership) Commit(checkpoint []byte, options ...shardwright.CommitOption) (version uint64, err error) {
	if o.Err() != nil {
		return 0, o.staleToken()
	}
	version, err = o.client.WithTimeout(rpc.Forever).Commit(o, o.Collection, o.Channel, o.Token, checkpoint, options...)
	switch {
	case err == nil || o.Err() == nil:
	case errors.Is(err, fault.Unavailable):
		err = o.staleToken()
	case errors.Is(err, fault.Unknown):
		err = fault.Unknown.New("token %d ended during a commit: the next owner's checkpoint shows whether it counted", o.Token).
			Because(context.Canceled)
	}
	return version, err
}

// Fail gives the channel up when work that Load started has failed, as an error from [Handler.Own] does. It does
// nothing if the channel is already being released.
func (o *Ownership) Fail(reason error) {
	o.failOnce.Do(func() { o.fail(describe(reason)) })
}

func (o *Ownership) staleToken() error {
	return fault.StaleToken.New("token %d no longer owns channel %d of %s: stop acting for it", o.Token, o.Channel, o.Collection).
		Because(context.Canceled)
}

// checked is a context that derives from an ownership's, and reads the clock as that does.
type checked struct {
	context.Context
	cancel context.CancelCauseFunc
	own    *Ownership
}

func (o *Ownership) derive() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(o.ctx)
	return &checked{ctx, cancel, o}, cancel
}

func (c *checked) check() {
	// Another goroutine may be part of the way through ending the ownership's contexts.
	if c.own.Err() != nil {
		c.cancel(context.Cause(c.own.ctx))
	}
}

func (c *checked) Done() <-chan struct{} {
	c.check()
	return c.Context.Done()
}

func (c *checked) Err() error {
	c.check()
	return c.Context.Err()
}
