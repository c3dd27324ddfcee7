package node

import (
	"math/bits"
	"time"
)

const (
	// Lag is rounded down to this times a power of two, so that it is reported only when it has doubled or halved.
	lagUnit = 250 * time.Millisecond
	// This ranks a standby last, and keeps one slow call on an idle channel from making it useless for good.
	maxLagWhenCaughtUp = 2 * time.Second
)

// lag is how far a standby is behind: the time that its last checkpoint took from its arrival until user code had
// caught up with it, or the time that the present one has taken so far if that is longer.
type lag struct {
	rounded time.Duration
	// When the oldest checkpoint arrived that the running call covers, and that waits for the next. Each can be never.
	running, waiting time.Duration
	// Why a call failed. No other follows it.
	failure string
}

func (l *lag) needsCall() bool { return l.waiting != never && l.failure == "" }

func (l *lag) callEnded(failure string, now time.Duration) {
	l.measure(now)
	l.running, l.failure = never, failure
	if l.waiting == never {
		l.rounded = min(l.rounded, maxLagWhenCaughtUp)
	}
}

// nextRise is when the running call will have raised the lag to its next value.
func (l *lag) nextRise() time.Duration {
	if l == nil || l.running == never {
		return never
	}
	return l.running + max(lagUnit, 2*l.rounded)
}

func (l *lag) measure(now time.Duration) {
	l.rounded = 0
	if units := (now - l.running) / lagUnit; units > 0 {
		l.rounded = lagUnit << (bits.Len64(uint64(units)) - 1)
	}
}
