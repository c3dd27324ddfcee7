package rpc

import (
	"context"
	"math/rand/v2"
	"time"

	"shardwright.example/shardwright/internal/fault"
)

const (
	// It doubles whenever it is hit, so that a silent member is soon left and a slow call still gets through.
	firstAttemptTimeout = 2 * time.Second
	firstPause          = 10 * time.Millisecond
	maxPause            = 250 * time.Millisecond
	// Forever is a timeout that leaves the end of a call to its context.
	Forever = 365 * 24 * time.Hour
)

// Mode says which members can answer a call, and what a lost response means.
type Mode int

const (
	Read Mode = iota
	// SlowRead is a read for which one attempt may use the whole timeout.
	SlowRead
	// AnyMember is a read that a member without a quorum can answer too.
	AnyMember
	Write
)

// Attempts is the retry state of one call.
type Attempts struct {
	mode           Mode
	began          time.Time
	deadline       time.Time
	attemptTimeout time.Duration
	pause          time.Duration
	maybeApplied   bool
	// The last error, which says more than a timeout does.
	last *fault.Error
}

// NewAttempts begins a call that goes on trying for timeout.
func NewAttempts(mode Mode, timeout time.Duration) *Attempts {
	now := time.Now()
	a := &Attempts{mode: mode, began: now, deadline: now.Add(timeout), attemptTimeout: firstAttemptTimeout, pause: firstPause}
	if mode == SlowRead {
		a.attemptTimeout = timeout
	}
	return a
}

// attemptDeadline is the deadline of an attempt that starts now.
func (a *Attempts) attemptDeadline() time.Time {
	return time.Now().Add(min(a.attemptTimeout, time.Until(a.deadline)))
}

func (a *Attempts) lengthen() { a.attemptTimeout = min(2*a.attemptTimeout, Forever) }

// timedOut returns the error of an attempt that who did not answer in time.
func (a *Attempts) timedOut(ctx context.Context, kind fault.Kind, who string) *fault.Error {
	a.lengthen()
	if a.last != nil && (ctx.Err() != nil || !time.Now().Before(a.deadline)) {
		return kind.New("%v", a.last)
	}
	return kind.New("%s did not answer in time", who)
}

// Failed pauses for the next attempt and returns nil, or returns the error that the call ends with.
func (a *Attempts) Failed(ctx context.Context, err error) error {
	e := fault.Of(err)
	switch e.Code {
	case fault.RequestTooOld, fault.ResponseGone:
		return e
	case fault.Overloaded:
		// A member queues a call for a share of its timeout.
		a.lengthen()
	}
	a.maybeApplied = a.maybeApplied || a.mode == Write && e.Kind == fault.Unknown
	if !fault.IsTemporary(e) {
		return a.final(e)
	}
	pause := a.pause/2 + rand.N(a.pause/2)
	a.last, a.pause = e, min(2*a.pause, maxPause)
	cause := Sleep(ctx, min(pause, time.Until(a.deadline)))
	if cause == nil && time.Now().Before(a.deadline) {
		return nil
	}
	if cause == nil {
		cause = context.DeadlineExceeded
	}
	waited := time.Since(a.began).Round(time.Millisecond)
	return a.final(e.Kind.New("gave up after %v: %v", waited, e)).Because(cause)
}

// final decides what a call's last error proves. Once an attempt may have been applied, only a refusal by the state
// machine shows that the write was not.
func (a *Attempts) final(e *fault.Error) *fault.Error {
	beforeApply := e.Code == fault.OverBudget
	switch e.Kind {
	case fault.Unavailable, fault.Unknown, fault.WrongCluster, fault.Unauthenticated, fault.Denied, fault.Internal:
		beforeApply = true
	}
	switch {
	case a.maybeApplied && (beforeApply || e == errClosed):
		return fault.Unknown.New("%v; the change may have been applied, so look before repeating it", e)
	case e.Kind == fault.Unknown:
		return fault.Unavailable.New("%v", e)
	}
	return e
}

// Sleep waits for d, and returns the context's error if that has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
