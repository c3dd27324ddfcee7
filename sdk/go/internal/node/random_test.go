package node

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"shardwright.example/shardwright/internal/pb"
)

// auditor is a host that checks the rules which must hold whatever the leader and user code do.
type auditor struct {
	*fixture
	// What user code holds: the last step that succeeded, and the one that is running.
	holds, running map[*Instance]Step
	// The owners that may act, until when at most.
	live     map[*Instance]time.Duration
	leaseEnd time.Duration
	loads    int
}

func (a *auditor) Renewed(end time.Duration, first bool) {
	if len(a.live) > 0 && (first || a.now >= a.leaseEnd) {
		a.t.Fatal("a renewal extends an ownership whose lease has run out")
	}
	a.leaseEnd = end
}

func (a *auditor) EndOwnership(in *Instance, at time.Duration) {
	if _, ok := a.live[in]; ok {
		a.live[in] = min(a.live[in], at)
	}
	if at <= a.now {
		delete(a.live, in)
	}
}

func (a *auditor) Call(in *Instance, step Step) {
	for _, busy := range []map[*Instance]Step{a.holds, a.running} {
		for other := range busy {
			if other != in && other.item() == in.item() {
				a.t.Fatalf("%s of %v while user code has %v", step, in.Load, other.Load)
			}
		}
	}
	needs := map[Step]Step{CatchUp: Prepare, Discard: Prepare, Update: Load, Release: Load}[step]
	if step == Load && in.isOwner() {
		needs, a.live[in] = Prepare, never
		a.loads++
	}
	if a.running[in] != "" || a.holds[in] != needs {
		a.t.Fatalf("%s after %q, during %q", step, a.holds[in], a.running[in])
	}
	a.running[in] = step
	a.fixture.Call(in, step)
}

func (a *auditor) Send(message *pb.NodeMessage) {
	if message.GetGoodbye() != nil && len(a.live) > 0 {
		a.t.Fatal("a goodbye while an owner may act")
	}
	a.fixture.Send(message)
}

func (a *auditor) finishAny(random *rand.Rand) {
	at := random.IntN(len(a.calls))
	in, failure := a.calls[at], ""
	a.calls = slices.Delete(a.calls, at, at+1)
	switch step := a.running[in]; {
	case step == Discard || step == Release:
		delete(a.holds, in)
	case random.IntN(6) == 0:
		failure = "trouble"
	case step == Prepare || step == Load:
		a.holds[in] = step
	}
	delete(a.running, in)
	a.Done(in, failure, a.now)
}

func (a *auditor) check() {
	for in, limit := range a.live {
		if a.now >= min(limit, a.leaseEnd) || !a.holdings.isKnown(in) {
			a.t.Fatalf("%v may still act at %v", in.Load, a.now)
		}
	}
	if a.Status().Exit == 0 && a.Deadline() <= a.now {
		a.t.Fatalf("a deadline has passed at %v, and would spin the driver", a.now)
	}
}

func TestRandomInputsBreakNoRule(t *testing.T) {
	loads := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		a := &auditor{fixture: &fixture{t: t, now: 1}, holds: map[*Instance]Step{}, running: map[*Instance]Step{}, live: map[*Instance]time.Duration{}}
		a.Node = New(Config{Hello: &pb.Hello{}, ReleaseTimeout: time.Duration(seed%3) * testLease}, a)
		a.Tick(a.now)
		for token := uint64(1); token < 300; token++ {
			a.now += time.Duration(random.IntN(20)) * ms
			a.Tick(a.now)
			switch id, choice := random.Uint64N(4), random.IntN(100); {
			case choice < 35 && len(a.calls) > 0:
				a.finishAny(random)
			case choice < 45:
				a.welcome(nil)
				a.renew(a.now)
			case choice < 75:
				a.load([]*pb.Load{owner(id, 0), owner(id, token), standby(id, token), reader(4+id, token)}[random.IntN(4)])
			case choice < 92:
				a.release(random.Uint64N(8))
			case choice < 96 && len(a.calls) > 0:
				a.Fail(a.calls[0], "trouble", a.now)
			case choice < 98:
				a.Closed(a.now)
			default:
				a.now += time.Duration(random.IntN(1500)) * ms
				a.renew(a.now)
			}
			a.take()
			a.check()
		}
		a.Stop(0, a.now)
		for len(a.calls) > 0 || a.Status().Exit == 0 {
			if len(a.calls) > 0 && (a.Status().Exit != 0 || random.IntN(4) > 0) {
				a.finishAny(random)
			} else {
				a.now = a.Deadline()
				a.Tick(a.now)
			}
			a.check()
		}
		if len(a.holds) > 0 || !a.holdings.isEmpty() {
			t.Fatalf("seed %d: user code still holds %v", seed, a.holds)
		}
		loads += a.loads
	}
	if loads < 200 {
		t.Errorf("only %d owners were loaded, which tests little", loads)
	}
}
