package worker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// clock counts a node's time from its start, on the monotonic clock.
type clock struct{ origin time.Time }

func (c clock) now() time.Duration { return time.Since(c.origin) }

// time is right in its wall-clock part too, even if that clock has been set since the origin.
func (c clock) time(at time.Duration) time.Time {
	now := time.Now()
	return now.Add(at - now.Sub(c.origin))
}

// lease is one unbroken run of renewals, as owners see it. Their contexts derive from ctx.
type lease struct {
	clock
	ctx    context.Context
	cancel context.CancelCauseFunc
	end    atomic.Int64
	// It ends ctx on time even while the driver is busy.
	timer *time.Timer
	// The driver holds this from reading the clock for a renewal until it has extended the lease. So if an owner finds
	// the lease over, the driver will too, and never goes on renewing for a context that has ended.
	renewing *sync.Mutex
}

func newLease(parent context.Context, clock clock, renewing *sync.Mutex, end time.Duration) *lease {
	l := &lease{clock: clock, renewing: renewing}
	l.ctx, l.cancel = context.WithCancelCause(parent)
	l.end.Store(int64(end))
	l.timer = time.AfterFunc(end-l.now(), l.check)
	return l
}

func (l *lease) extend(end time.Duration) {
	l.end.Store(int64(end))
	l.timer.Reset(end - l.now())
}

func (l *lease) isOver() bool { return l.now() >= time.Duration(l.end.Load()) }

// check ends ctx if the lease has run out.
func (l *lease) check() {
	if l.isOver() {
		l.renewing.Lock()
		defer l.renewing.Unlock()
		if l.isOver() {
			l.cancel(ErrLost)
		}
	}
}

// close may be called on nil.
func (l *lease) close() {
	if l != nil {
		l.timer.Stop()
		l.cancel(ErrLost)
	}
}
