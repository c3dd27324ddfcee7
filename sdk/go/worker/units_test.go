package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/histogram"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/testutil"
)

func TestAnOwnershipReadsTheClockWithoutWaitingForATimer(t *testing.T) {
	for name, isOver := range map[string]func(context.Context) bool{
		"Err": func(ctx context.Context) bool { return ctx.Err() != nil },
		"Done": func(ctx context.Context) bool {
			select {
			case <-ctx.Done():
				return true
			default:
				return false
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, derived := range []bool{false, true} {
					lease := newLease(t.Context(), clock{time.Now()}, &sync.Mutex{}, time.Second)
					own := newOwnership(&Assignment{}, lease, nil, nil)
					ctx := context.Context(own)
					if derived {
						ctx, _ = own.derive()
					}
					// After a freeze, user code can run before any timer has.
					lease.timer.Stop()
					time.Sleep(time.Second - time.Nanosecond)
					testutil.Equal(t, isOver(ctx), false)
					time.Sleep(time.Nanosecond)
					testutil.Equal(t, isOver(ctx), true)
					lease.extend(time.Hour)
					testutil.Is(t, context.Cause(ctx), ErrLost)
					lease.close()
				}
			})
		})
	}
}

func TestAWaitingOwnerIsWokenAtTheEndOfTheLastRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease(t.Context(), clock{time.Now()}, &sync.Mutex{}, time.Second)
		own := newOwnership(&Assignment{}, lease, nil, nil)
		lease.extend(3 * time.Second)
		promised, _ := own.LiveUntil()
		<-own.Done()
		testutil.Equal(t, []time.Duration{lease.now(), time.Since(promised)}, []time.Duration{3 * time.Second, 0})
	})
}

func TestLoadsWaitWhileTooManyEventsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delivered := make(chan Event)
		q := &eventQueue{onEvent: func(e Event) { delivered <- e }, log: slog.Default()}
		for n := range eventBacklog + 1 {
			q.push(Event{At: time.Unix(int64(n), 0)})
		}
		var waiting sync.WaitGroup
		began := time.Now()
		waiting.Go(func() {
			synctest.Wait()
			q.awaitRoom(t.Context())
			if time.Since(began) != time.Minute {
				t.Errorf("a load began after %v", time.Since(began))
			}
		})
		time.Sleep(time.Minute)
		for n := range eventBacklog + 1 {
			testutil.Equal(t, (<-delivered).At.Unix(), int64(n))
		}
		waiting.Wait()
		q.flush()
	})
}

func TestTheEndWaitsForEventsWhileTheyAreTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delivered := 0
		q := &eventQueue{onEvent: func(Event) { time.Sleep(maxEventWait - 1); delivered++ }, log: slog.Default()}
		for range 10 {
			q.push(Event{})
		}
		q.flush()
		testutil.Equal(t, delivered, 10)
	})
}

func TestTheLastThreeReportsAreSentAndBadOnesCounted(t *testing.T) {
	buffer := newUsageBuffer()
	r := &reporter{id: 1, buffer: buffer}
	testutil.Is(t, r.report(map[string]float64{"memory": 9}), nil)
	for n := range 100 {
		testutil.Is(t, r.report(map[string]float64{"cpu": float64(n)}), nil)
	}
	testutil.Is(t, r.report(map[string]float64{"cpu": math.Inf(1)}), shardwright.ErrInvalid)
	r.ended.Store(true)
	testutil.Is(t, r.report(map[string]float64{"cpu": 1}), shardwright.ErrNotFound)
	all := func(uint64) bool { return true }
	usage := buffer.take(all)
	var sent []map[string]float64
	for _, report := range usage.Reports {
		sent = append(sent, report.Uses)
	}
	testutil.Equal(t, sent, []map[string]float64{{"cpu": 97, "memory": 9}, {"cpu": 98}, {"cpu": 99}})
	testutil.Equal(t, []any{usage.Refused, buffer.take(all) == nil}, []any{uint32(2), true})

	for id := range uint64(assignmentsPerMessage + 1) {
		testutil.Is(t, (&reporter{id: id, buffer: buffer}).report(map[string]float64{"cpu": 1}), nil)
	}
	testutil.Equal(t, []int{len(buffer.take(all).Reports), len(buffer.take(all).Reports)}, []int{assignmentsPerMessage, 1})
}

func TestTheHistogramFollowsTheTrafficAndNamesAHotKey(t *testing.T) {
	var sample keySample
	var now time.Duration
	for _, hot := range []string{"ATL", "ORD"} {
		var last *pb.KeyHistogram
		for n := range 10_000 {
			key := hot
			if n%10 >= 8 {
				key = fmt.Sprint("key-", n)
			}
			now += time.Millisecond
			last = cmp.Or(sample.add(key, shardwright.Hash(key), now), last)
		}
		testutil.Equal(t, []any{string(last.HotKey), slices.Max(last.Counts) > histogram.Points/2, slices.IsSorted(last.Hashes)}, []any{hot, true, true})
	}
}

func TestReadiness(t *testing.T) {
	const lease = time.Minute
	leased, newWork := progress{leaseEnd: lease}, &pb.Readiness{Reason: "loading", OnlyNewWork: true}
	welcomed := func(givesVerdicts bool, serves shardwright.Kind) *status {
		s := (&Health{}).add("w1", clock{})
		s.onProgress(leased, 0)
		s.onWelcome(givesVerdicts)
		s.onEvent(Acquired, serves)
		return s
	}
	expect := func(s *status, now time.Duration, ready bool) {
		t.Helper()
		testutil.Equal(t, s.readiness(now) == nil, ready)
	}
	for _, kind := range []shardwright.Kind{shardwright.KindOwner, shardwright.KindSegment} {
		s := welcomed(true, kind)
		s.onVerdict(newWork)
		expect(s, 0, false)
		s.onVerdict(&pb.Readiness{Ready: true})
		// Neither an election nor more work takes it out of service.
		s.onWelcome(true)
		s.onVerdict(newWork)
		expect(s, 0, true)
		expect(s, lease, kind == shardwright.KindSegment)
		s.onProgress(progress{leaseEnd: lease, stopping: true}, 0)
		expect(s, 0, false)
	}

	s := welcomed(false, shardwright.KindOwner)
	expect(s, quiet-1, false)
	expect(s, quiet, true)
	s.onProgress(progress{leaseEnd: lease, loadsRunning: 1}, quiet)
	expect(s, quiet, true)
	s.onProgress(progress{leaseEnd: lease, loadFailures: 1}, quiet)
	expect(s, longQuiet, false)
	expect(s, quiet+longQuiet, true)
}

func TestAChannelWithoutARangeStillHasItsCheckpoint(t *testing.T) {
	for _, kind := range []shardwright.Kind{shardwright.KindOwner, shardwright.KindReader} {
		parts := (&Assignment{Kind: kind, Channel: 3, Checkpoint: []byte("17")}).Checkpoints()
		testutil.Equal(t, len(parts), 1)
		testutil.Equal(t, []any{parts[0].Channel, string(parts[0].Checkpoint)}, []any{uint32(3), "17"})
		for _, hash := range []uint64{0, 3, math.MaxUint64} {
			testutil.Equal(t, parts[0].Range.ContainsHash(hash), true)
		}
	}
	testutil.Equal(t, (&Assignment{Kind: shardwright.KindSegment}).Checkpoints(), nil)
}

func TestTheLastMemberAndTheLeaderAreTriedLast(t *testing.T) {
	m := members{given: []string{"b"}, order: []string{"b"}}
	testutil.Equal(t, m.next(), "b")
	m.learn([]string{"a", "b", "c"})
	testutil.Equal(t, []string{m.next(), m.next(), m.next(), m.next()}, []string{"c", "a", "b", "c"})
	m.learn([]string{"d", "c"})
	testutil.Equal(t, []string{m.next(), m.next(), m.next()}, []string{"b", "d", "c"})
}
