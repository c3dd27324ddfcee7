package node

import "time"

const (
	firstRetry = 10 * time.Millisecond
	// After this many hellos in a row without a response, the leader counts as slow rather than gone.
	unansweredUntilSlow = 16
	// Each brief join of the wrong service can disturb its placement.
	retryAfterWrongService = 3 * time.Second
)

type linkState int

const (
	down linkState = iota
	// The hello has been sent.
	connecting
	up
	// The node was welcomed into another service than its own, and waits for the leader to take its goodbye.
	declining
	// The stream stays open only for a goodbye, and no other follows it.
	closing
	ended
)

// link times the stream: when to open one, when to send a heartbeat, and when to give it up.
type link struct {
	state linkState
	// When the next hello or heartbeat is due, and when the stream counts as silent. Either can be never.
	sendAt, giveUpAt time.Duration
	// Streams lost since a heartbeat was last answered.
	failures int
	// Hellos in a row that got no response.
	unanswered int
	// From 0.5 to 1. It keeps nodes that lost their streams together from retrying together.
	jitter float64
}

func (l *link) isOpen() bool { return l.state != down && l.state != ended }

func (l *link) enter(state linkState, sendAt, giveUpAt time.Duration) {
	l.state, l.sendAt, l.giveUpAt = state, sendAt, giveUpAt
}

func (l *link) sentHello(now time.Duration, lease *lease) {
	// With no lease to save, quick retries only add to the load of a slow leader.
	wait := time.Duration(1+min(l.failures, 4)) * time.Second
	if lease.held() {
		wait = lease.responseTimeout()
	} else if l.unanswered < unansweredUntilSlow {
		// If the member has died, the next leader waits only one lease for this node.
		wait = min(wait, lease.length-lease.responseTimeout())
	}
	l.enter(connecting, never, now+wait)
}

func (l *link) sentHeartbeat(now time.Duration, lease *lease) {
	l.enter(up, now+lease.heartbeatInterval(), min(l.giveUpAt, now+lease.responseTimeout()))
}

func (l *link) renewed(requested time.Duration, lease *lease) {
	// The lease may just have been shortened.
	l.enter(up, min(l.sendAt, requested+lease.heartbeatInterval()), never)
	l.failures = 0
}

// receivedCommands allows more time, since the renewal is queued behind them and another stream would be no quicker.
func (l *link) receivedCommands(now time.Duration, lease *lease) {
	if l.giveUpAt != never {
		l.giveUpAt = now + lease.responseTimeout()
	}
}

func (l *link) lost(now time.Duration, lease *lease) {
	retryIn := func(pause time.Duration) { l.enter(down, now+time.Duration(float64(pause)*l.jitter), never) }
	switch l.state {
	case closing, ended:
		l.enter(ended, never, never)
		return
	case declining:
		retryIn(retryAfterWrongService)
		return
	}
	if l.state == connecting && l.giveUpAt <= now {
		l.unanswered++
	} else {
		l.unanswered = 0
	}
	longest := min(time.Second/2, lease.length/10)
	if lease.held() {
		longest = min(time.Second, lease.length/20)
	}
	retryIn(min(longest, firstRetry<<min(l.failures, 8)-firstRetry))
	l.failures++
}

func (l *link) beginClosing() {
	if l.isOpen() {
		l.enter(closing, never, never)
	} else {
		l.enter(ended, never, never)
	}
}
