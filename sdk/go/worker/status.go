package worker

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/pb"
)

const (
	// Where the leader gives no verdict, a node that serves something is ready once it has loaded nothing for this long.
	quiet = time.Second
	// The same for a node that serves nothing, or whose last load failed. It outlasts the default join window.
	longQuiet = 10 * time.Second
)

// progress is what the driver knows after each input.
type progress struct {
	connected, stopping bool
	// It is 0 without a lease.
	leaseEnd     time.Duration
	loadsRunning int
	// Owners that wait for their token.
	prepared     int
	loadFailures int
}

// status is one node's state, and the rule for its readiness.
type status struct {
	mu sync.Mutex
	clock
	progress
	id             string
	ended          bool
	serving        map[shardwright.Kind]int
	ownershipsLost int

	welcomed bool
	// A member of release 1 leads or relays the stream, so no verdict will come.
	noVerdicts bool
	// The last verdict: nil if it is ready.
	verdict error
	// The lease has run out since the verdict, which so counts owners that are gone.
	outdated bool

	// These stand in for a verdict. When a load last ran or the lease began, and whether a load failed then.
	lastBusy   time.Duration
	lastFailed bool
	// The node has been ready with work, and has since lost no lease and failed no load.
	wasReady bool
}

// update does nothing on nil.
func (s *status) update(edit func(*status)) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		edit(s)
	}
}

func (s *status) reads() int {
	return s.serving[shardwright.KindReader] + s.serving[shardwright.KindSegment]
}

func (s *status) serves() bool { return s.reads()+s.serving[shardwright.KindOwner] > 0 }

func (s *status) because(why string) error { return fmt.Errorf("node %s %s", s.id, why) }

func (s *status) onProgress(next progress, now time.Duration) {
	failed := next.loadFailures > s.loadFailures
	s.wasReady = s.serves() && s.ownVerdict(now) == nil && next.leaseEnd > 0 && !failed
	s.outdated = s.outdated || s.leaseEnd > 0 && next.leaseEnd == 0
	if s.leaseEnd == 0 && next.leaseEnd > 0 || s.loadsRunning+next.loadsRunning > 0 {
		s.lastBusy, s.lastFailed = now, failed
	}
	s.progress = next
}

// onWelcome lets the last verdict stand through a change of leader, so that an election takes no node out of service.
func (s *status) onWelcome(givesVerdicts bool) {
	if !s.welcomed {
		s.welcomed, s.verdict = true, s.because("has yet to be given its share")
	}
	if !givesVerdicts {
		s.noVerdicts, s.outdated = true, false
	}
}

// onVerdict keeps a node that is ready and serves something ready while it takes on more. Otherwise a rebalance would
// take a healthy node out of service, and a failover all that are left.
func (s *status) onVerdict(verdict *pb.Readiness) {
	inService := !s.noVerdicts && s.verdict == nil && (s.reads() > 0 || s.serves() && !s.outdated)
	s.verdict, s.noVerdicts, s.outdated = nil, false, false
	if !verdict.Ready && !(verdict.OnlyNewWork && inService) {
		s.verdict = errors.New(verdict.Reason)
	}
}

func (s *status) onEvent(event EventKind, kind shardwright.Kind) {
	switch event {
	case Acquired:
		s.serving[kind]++
	case Released:
		s.serving[kind]--
	case Lost:
		s.serving[kind]--
		s.ownershipsLost++
	}
}

func (s *status) readiness(now time.Duration) error {
	verdict := s.verdict
	if s.noVerdicts {
		verdict = s.ownVerdict(now)
	}
	switch {
	case s.ended:
		return s.because("has ended")
	case s.stopping:
		return s.because("is stopping")
	case !s.welcomed:
		return s.because("has yet to be welcomed by a leader")
	case verdict == nil && s.reads() > 0:
		// Nodes serve reads even without a quorum. If they all failed their probes then, a load balancer would stop those.
		return nil
	case now >= s.leaseEnd:
		return s.because("has no lease: it cannot reach a leader, or the cluster has no quorum")
	case s.outdated:
		return s.because("lost its lease, and has yet to be given its share again")
	}
	return verdict
}

func (s *status) ownVerdict(now time.Duration) error {
	wait := quiet
	if s.lastFailed || !s.serves() {
		wait = longQuiet
	}
	switch {
	case s.wasReady && s.serves():
		return nil
	case s.loadsRunning > 0:
		return s.because("is loading")
	case s.prepared > 0:
		return s.because("is taking over as an owner")
	case now >= s.lastBusy+wait:
		return nil
	case s.lastFailed:
		return s.because("has failed a load")
	}
	return s.because("waits for more work, since a member of release 1 cannot say what it should serve")
}
