package node

import (
	"time"

	"shardwright.example/shardwright/internal/pb"
)

// The node gives up this share of each lease. A goroutine that waits for an ownership to end is woken by a timer,
// which can be late.
const marginsPerLease = 20

// lease is the node's own count of its lease.
type lease struct {
	// Of the last renewal; before the first, the cluster's default.
	length time.Duration
	// It is 0 before the first renewal, and after an expiry.
	end time.Duration
	// It is 0 for one lease.
	releaseTimeout time.Duration
}

func (l *lease) held() bool { return l.end > 0 }

// renew counts a renewal from when it was requested, and returns that time. It ignores one that has already run out,
// or whose stamp is in the future.
func (l *lease) renew(renewal *pb.Lease, now time.Duration) (requested time.Duration, ok bool) {
	if renewal.GetStamp() > uint64(now) {
		return 0, false
	}
	requested = time.Duration(renewal.GetStamp())
	length := time.Duration(min(renewal.GetLengthMs(), uint64(maxDuration.Milliseconds()))) * time.Millisecond
	end := requested + length - length/marginsPerLease
	if now >= end {
		return 0, false
	}
	l.length, l.end = length, max(l.end, end)
	return requested, true
}

// releaseDeadline is when an owner that is revoked now must have let go. It is never before the lease's present end,
// which the owner may be counting on.
func (l *lease) releaseDeadline(now time.Duration) time.Duration {
	if l.held() && l.releaseTimeout > 0 {
		return max(l.end, now+l.releaseTimeout)
	}
	return max(l.end, now+l.length)
}

func (l *lease) heartbeatInterval() time.Duration { return l.length / 5 }

// responseTimeout leaves time to try two more members within the lease.
func (l *lease) responseTimeout() time.Duration { return l.length / 4 }
