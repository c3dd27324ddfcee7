package shardwright

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/testutil"
)

// table has an owner for each channel, and a reader with these segments in each of the zones a, b and c. A node has the
// name of its zone. With more parts than one to a root, it is elastic.
func table(roots, parts uint32, segments int) *Routes {
	update := &pb.RoutesUpdate{ChannelCount: roots, Loaded: true}
	for channel := range roots * parts {
		route := &pb.ChannelRoute{Channel: channel, Owner: &pb.OwnerRoute{Node: "a", Token: 1}}
		if parts > 1 {
			width, nth := math.MaxUint64/uint64(parts)+1, uint64(channel/roots)
			route.Range = &pb.HashRange{Root: channel % roots, Roots: roots, First: nth * width, Last: (nth+1)*width - 1}
		}
		for replica, zone := range []string{"a", "b", "c"} {
			reader := &pb.ReaderRoute{Replica: uint32(replica), Node: zone, Zone: &zone}
			for range segments {
				reader.Segments = append(reader.Segments, &pb.SegmentRoute{Node: zone, Zone: &zone})
			}
			route.Readers = append(route.Readers, reader)
		}
		update.Channels = append(update.Channels, route)
	}
	return testutil.Must((*Routes)(nil).updated([]*pb.RoutesUpdate{update}, true))
}

// fixedRouter follows no cluster, so it is stale.
func fixedRouter(routes *Routes, zone string) *Router {
	r := &Router{client: &Client{timeout: defaultTimeout}, hedgeAfter: defaultHedgeAfter, order: replicaOrder{zone: zone}}
	r.publish(routes, true)
	return r
}

func pickedNodes(r *Router) map[string]bool {
	nodes := map[string]bool{}
	for range 200 {
		route, _ := r.Pick(0)
		nodes[route.Node], nodes[r.Replicas(0)[0].Node] = true, true
	}
	return nodes
}

func TestTheOwnZoneComesFirstUnlessItHasJustFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		testutil.Equal(t, len(pickedNodes(fixedRouter(table(1, 1, 2), ""))), 3)
		r := fixedRouter(table(1, 1, 2), "b")
		testutil.Equal(t, pickedNodes(r), map[string]bool{"b": true})
		r.ReportFailure("b")
		testutil.Equal(t, pickedNodes(r), map[string]bool{"a": true, "c": true})
		time.Sleep(avoidFor)
		testutil.Equal(t, pickedNodes(r), map[string]bool{"b": true})
	})
}

func TestTheLastRouteIsKeptAsStaleUntilTheCollectionIsReleased(t *testing.T) {
	r := fixedRouter(table(1, 1, 0), "")
	r.publish(r.Routes(), false)
	pick := func(loaded bool) []bool {
		update := &pb.RoutesUpdate{ChannelCount: 1, Loaded: loaded, Channels: []*pb.ChannelRoute{{}}}
		r.publish(testutil.Must(r.Routes().updated([]*pb.RoutesUpdate{update}, false)), false)
		route, ok := r.Pick(0)
		return []bool{ok, route.Stale}
	}
	testutil.Equal(t, pick(true), []bool{true, true})
	testutil.Equal(t, pick(false), []bool{false, false})
}

func TestReadGoesOnToAnotherReplica(t *testing.T) {
	broken := errors.New("broken")
	fail := func(context.Context) error { return broken }
	for name, test := range map[string]struct {
		own, others reply
		want        error
		requests    int
		takes       time.Duration
	}{
		"the first answers":      {succeed, fail, nil, 1, 0},
		"the first fails":        {fail, succeed, nil, 2, 0},
		"the first hangs":        {hang, succeed, nil, 2, defaultHedgeAfter},
		"all fail":               {fail, fail, broken, 3, 0},
		"all hang":               {hang, hang, ErrUnavailable, 3, defaultTimeout},
		"one fails, others hang": {fail, hang, ErrUnavailable, 4, defaultTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, began := fixedRouter(table(1, 1, 1), "a"), time.Now()
				var mu sync.Mutex
				requests := 0
				_, err := Read(t.Context(), r, "key", func(ctx context.Context, route Picked) (string, error) {
					mu.Lock()
					requests++
					mu.Unlock()
					if route.Node == "a" {
						return "", test.own(ctx)
					}
					return "", test.others(ctx)
				})
				synctest.Wait()
				testutil.Is(t, err, test.want)
				testutil.Equal(t, []any{requests, time.Since(began)}, []any{test.requests, test.takes})
				if test.want == nil {
					testutil.Equal(t, pickedNodes(r)["a"], test.requests == 1)
				}
			})
		})
	}
}

func TestSendRepeatsOnlyARequestThatWasRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, broken := fixedRouter(table(1, 1, 0), ""), errors.New("broken")
		send := func(replies ...error) (requests int, err error) {
			_, err = Send(t.Context(), r, "key", func(context.Context, uint32, OwnerRoute) (string, error) {
				requests++
				return "", replies[min(requests, len(replies))-1]
			})
			return requests, err
		}
		requests, err := send(fmt.Errorf("w1: %w", ErrRefused), broken, nil)
		testutil.Equal(t, []any{requests, err}, []any{2, broken})
		testutil.Is(t, testutil.Second(send(ErrRefused)), ErrUnavailable)
	})
}

func TestARequestThatRunsOutOfTimeSaysWhatWentWrong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fixedRouter(table(1, 1, 0), "a")
		expect := func(err error, message string) {
			t.Helper()
			testutil.Is(t, err, ErrUnavailable)
			testutil.Is(t, err, context.DeadlineExceeded)
			testutil.Equal(t, err.Error(), message)
		}
		send := func() error {
			began := time.Now()
			return testutil.Second(Send(t.Context(), r, "key", func(ctx context.Context, _ uint32, _ OwnerRoute) (string, error) {
				// The last attempt is cut short, which says less than the earlier ones did.
				if time.Since(began) > time.Second {
					return "", fmt.Errorf("%w: %w", ErrRefused, hang(ctx))
				}
				return "", fmt.Errorf("%w: no such host", ErrRefused)
			}))
		}
		expect(send(), "no owner of channel 0 took the request: context deadline exceeded (last error, from a: the node refused the request: no such host)")
		expect(testutil.Second(Read(t.Context(), r, "key", func(ctx context.Context, route Picked) (string, error) {
			if route.Node == "a" {
				return "", errors.New("no such host")
			}
			return "", hang(ctx)
		})), "no replica of channel 0 answered: context deadline exceeded (last error, from a: no such host)")

		ownerless := &pb.RoutesUpdate{ChannelCount: 1, Channels: []*pb.ChannelRoute{{}}}
		r.publish(testutil.Must(r.Routes().updated([]*pb.RoutesUpdate{ownerless}, false)), true)
		expect(send(), "channel 0 has no owner to take the request: context deadline exceeded")
	})
}
