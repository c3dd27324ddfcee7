//go:build unix

package shardwright_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/testutil"
	"shardwright.example/shardwright/shardwrighttest"
	"shardwright.example/shardwright/worker"
)

// fleet is a cluster with the workers w1 and w2, in the zones z1 and z2, and the collection books of 2 channels.
func fleet(t *testing.T, members int) (*shardwrighttest.Cluster, *shardwright.Client) {
	t.Parallel()
	cluster := shardwrighttest.Start(t, shardwrighttest.Config{
		Members:  members,
		Settings: map[string]string{"spread-by": "zone", "release-delay": "0s", "lease": "20s"},
	})
	for _, n := range []string{"1", "2"} {
		cluster.StartWorker(worker.Config{ID: "w" + n, Address: "host" + n, Labels: map[string]string{"zone": "z" + n}}, worker.Handler{})
	}
	cluster.CreateCollection("books", shardwright.CollectionConfig{Channels: 2})
	return cluster, cluster.Client()
}

func TestCollectionsAndTheirReplicas(t *testing.T) {
	cluster, client := fleet(t, 1)
	ctx := t.Context()
	testutil.Must(client.CreateDatabase(ctx, "shop"))
	testutil.Must(client.AlterDatabase(ctx, "shop", shardwright.LoadConfig{Replicas: 2}))
	config := shardwright.CollectionConfig{
		Channels: 1, Service: "default", NoOwners: true, Uses: map[string]float64{"cpu": 0.5}, OnRestart: shardwright.OnRestartMove,
	}
	testutil.Must(client.CreateCollection(ctx, "shop/items", config))
	segments := []shardwright.Segment{{ID: "s1", Rows: 10, Uses: map[string]float64{"memory": 2}}}
	testutil.Must(client.EditSegments(ctx, "shop/items", segments, nil))

	preview := testutil.Must(client.DryRun().LoadCollection(ctx, "shop/items", shardwright.LoadConfig{}))
	testutil.Equal(t, []any{preview.DryRun, len(preview.Moves)}, []any{true, 4})
	testutil.Equal(t, testutil.Must(client.Collection(ctx, "shop/items")).Loaded, false)
	testutil.Must(client.LoadCollection(ctx, "shop/items", shardwright.LoadConfig{}))
	testutil.Is(t, client.WaitForCollection(ctx, "shop/items"), nil)

	items := testutil.Must(client.Collections(ctx))[1]
	testutil.Equal(t, items.CollectionConfig, config)
	testutil.Equal(t, []any{items.Replicas, items.ReplicasFrom, items.Rows}, []any{uint32(2), "database", uint64(10)})
	testutil.Equal(t, testutil.Must(client.Segments(ctx, "shop/items")), segments)
	testutil.Equal(t, testutil.Must(client.Replicas(ctx, "shop/items"))[1].State, shardwright.ReplicaServing)
	testutil.Equal(t, testutil.Must(client.Databases(ctx))[1], shardwright.Database{Name: "shop", Collections: 1, Load: shardwright.LoadConfig{Replicas: 2}})
	testutil.Equal(t, testutil.Must(client.ExplainLoss(ctx, "zone", "z1")).Nodes, []string{"w1"})
	testutil.Equal(t, len(testutil.Must(client.ExplainSegment(ctx, "shop/items", "s1"))) > 0, true)

	testutil.Must(client.AlterCollection(ctx, "books", shardwright.CollectionChange{Standbys: new(uint32(1)), OnRestart: shardwright.OnRestartWait}))
	books := testutil.Must(client.Collection(ctx, "books"))
	testutil.Equal(t, []any{books.Standbys, books.OnRestart}, []any{uint32(1), shardwright.OnRestartWait})

	testutil.Is(t, testutil.Second(client.CreateCollection(ctx, "books", shardwright.CollectionConfig{Channels: 1})), shardwright.ErrAlreadyExists)
	testutil.Is(t, testutil.Second(client.DropDatabase(ctx, "shop")), shardwright.ErrConflict)
	testutil.Must(client.ReleaseCollection(ctx, "shop/items"))
	testutil.Must(client.DropCollection(ctx, "shop/items"))
	cluster.Settle()
	testutil.Is(t, testutil.Second(client.Segments(ctx, "shop/items")), shardwright.ErrNotFound)
}

func TestNodesMovesAndPermits(t *testing.T) {
	cluster, client := fleet(t, 1)
	ctx := t.Context()
	node := func() shardwright.Node { return testutil.Must(client.Nodes(ctx))[0] }
	testutil.Must(client.LabelNode(ctx, "w1", map[string]string{"disk": "ssd"}))
	testutil.Must(client.CordonNode(ctx, "w1"))
	w1 := node()
	testutil.Equal(t, []any{w1.State, w1.Cordoned, w1.Labels["disk"], w1.Address, w1.Owners}, []any{shardwright.NodeUp, true, "ssd", "host1", uint64(1)})
	testutil.Must(client.UncordonNode(ctx, "w1"))

	owned := testutil.Must(client.Assignments(ctx, shardwright.AssignmentFilter{Node: "w1"}))[0]
	testutil.Equal(t, []any{owned.Kind, owned.State}, []any{shardwright.KindOwner, shardwright.AssignmentServing})
	testutil.Must(client.MoveOwner(ctx, "books", owned.Channel, "w1", "w2"))
	cluster.Settle()
	moved := testutil.Must(client.Channels(ctx, "books"))[owned.Channel]
	testutil.Equal(t, []any{moved.Owner, moved.Pin, moved.Token > owned.Token}, []any{"w2", "w2", true})
	testutil.Is(t, testutil.Second(client.Commit(ctx, "books", owned.Channel, owned.Token, nil)), shardwright.ErrStaleToken)
	testutil.Is(t, client.Report(ctx, "books", owned.Channel, moved.Token, map[string]float64{"cpu": 1}), nil)
	testutil.Is(t, client.ReportKeys(ctx, "books", owned.Channel, moved.Token, []string{"a", "b", "a"}), nil)
	testutil.Is(t, client.ReportKeys(ctx, "books", owned.Channel, owned.Token, []string{"a"}), shardwright.ErrStaleToken)
	testutil.Must(client.Unpin(ctx, "books"))

	testutil.Must(client.SetService(ctx, "default", shardwright.ServiceConfig{MaxUnavailable: "1"}))
	testutil.Must(client.WaitForPermits(ctx, time.Hour, "w1"))
	testutil.Equal(t, node().Permit, shardwright.PermitUnused)
	testutil.Equal(t, testutil.Must(client.Services(ctx))[0].Unavailable, 1)
	testutil.Is(t, testutil.Second(client.PermitNodes(ctx, 0, "w2")), shardwright.ErrConflict)
	testutil.Must(client.UnpermitNodes(ctx, "w1"))

	testutil.Must(client.DrainNode(ctx, "w1"))
	testutil.Eventually(t, "w1 is safe to stop", func() bool { return node().SafeToStop })
	testutil.Must(client.UndrainNode(ctx, "w1"))
	testutil.Is(t, client.WaitForNode(ctx, "w1"), nil)
}

func TestSettingsManifestsAndBackups(t *testing.T) {
	_, client := fleet(t, 1)
	ctx := t.Context()
	preview := testutil.Must(client.DryRun().Apply(ctx, shardwright.Manifest{Settings: map[string]string{"max-loads-per-node": "7"}}))
	testutil.Equal(t, []any{len(preview.Changes), preview.ChangesOmitted}, []any{1, new(uint64(0))})
	pool := shardwright.GroupConfig{Requests: 1, Limits: 1}
	testutil.Must(client.Apply(ctx, shardwright.Manifest{
		Settings: map[string]string{"max-loads-per-node": "7"},
		Groups:   map[string]shardwright.GroupConfig{"pool": pool},
		Collections: map[string]shardwright.ManifestCollection{"orphans": {
			CollectionConfig: shardwright.CollectionConfig{Channels: 1, Service: "nobody"},
		}},
	}))
	testutil.Equal(t, testutil.Must(client.Groups(ctx))[1].GroupConfig, pool)
	testutil.Must(client.PauseBalance(ctx, time.Hour))
	settings := testutil.Must(client.Settings(ctx))
	testutil.Equal(t, []any{settings.Values["max-loads-per-node"], settings.BalancePausedUntil.After(time.Now())}, []any{"7", true})
	testutil.Must(client.ResumeBalance(ctx))
	for name := range testutil.Must(client.Checkers(ctx)) {
		testutil.Must(client.SetChecker(ctx, name, false))
		testutil.Equal(t, testutil.Must(client.Checkers(ctx))[name], false)
		testutil.Must(client.SetChecker(ctx, name, true))
	}

	testutil.Is(t, client.WaitForService(ctx, "default"), nil)
	testutil.Eventually(t, "a wait that runs out says what blocks it", func() bool {
		short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		err := client.WaitForService(short, "nobody")
		testutil.Is(t, err, shardwright.ErrUnavailable)
		testutil.Is(t, err, context.DeadlineExceeded)
		return strings.HasPrefix(err.Error(), "service nobody is not settled: ")
	})

	testutil.Must(client.SetCheckpoint(ctx, "orphans", 0, []byte("seed"), new(uint64(0))))
	testutil.Equal(t, testutil.Must(client.Checkpoint(ctx, "orphans", 0)), shardwright.Checkpoint{Data: []byte("seed"), Version: 1})
	var backup bytes.Buffer
	size := testutil.Must(client.Backup(ctx, &backup))
	testutil.Equal(t, []any{size > 0, size}, []any{true, int64(backup.Len())})
	from, to, err := client.UpgradeCluster(ctx)
	version := testutil.Must(client.Status(ctx)).Version
	testutil.Equal(t, []any{from, to, err}, []any{version, version, nil})
}

func TestEachWriteIsAppliedOnceAndWatchesGoOnWhileMembersFail(t *testing.T) {
	cluster, client := fleet(t, 3)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	// It learns the other members from this one, which is the first to die.
	leader := cluster.Leader()
	seed := cluster.Endpoints()[leader[1]-'1']
	writer := testutil.Must(shardwright.NewClient(shardwright.Config{Endpoints: []string{seed}, Timeout: testutil.Patience}))
	defer writer.Close()
	router := testutil.Must(writer.Router(ctx, "books", shardwright.RouterConfig{}))
	token := router.Routes().Channels[0].Owner.Token

	var commits, lastEvent atomic.Uint64
	running.Go(func() {
		for {
			version, err := writer.Commit(ctx, "books", 0, token, nil)
			if ctx.Err() != nil {
				return
			} else if want := commits.Add(1); version != want || err != nil {
				t.Errorf("commit %d made version %d: %v", want, version, err)
				return
			}
		}
	})
	running.Go(func() {
		for event, err := range writer.FollowEvents(ctx) {
			if ctx.Err() == nil && (err != nil || event.ID != lastEvent.Add(1)) {
				t.Errorf("event %d is %+v: %v", lastEvent.Load(), event, err)
			}
		}
	})
	goesOn := func() {
		before := commits.Load()
		testutil.Eventually(t, "commits go on", func() bool { return commits.Load() > before+10 || t.Failed() })
	}
	goesOn()
	cluster.Kill(leader)
	goesOn()
	cluster.Restart(leader)
	leader = cluster.Leader()
	cluster.Freeze(leader)
	goesOn()
	cluster.Thaw(leader)

	testutil.Must(client.DrainNode(ctx, router.Routes().Channels[1].Owner.Node))
	testutil.Eventually(t, "the router and the events have followed", func() bool {
		events, channels := testutil.Must(client.Events(ctx)), router.Routes().Channels
		sameOwner := channels[0].Owner != nil && channels[1].Owner != nil && channels[0].Owner.Node == channels[1].Owner.Node
		return sameOwner && events[len(events)-1].ID == lastEvent.Load()
	})
	// The workers have followed the leader, and kept their channels.
	testutil.Equal(t, router.Routes().Channels[0].Owner.Token, token)
}

func TestARouterFollowsACollectionThroughItsLife(t *testing.T) {
	cluster, client := fleet(t, 1)
	ctx := t.Context()
	testutil.Is(t, testutil.Second(client.Router(ctx, "none", shardwright.RouterConfig{})), shardwright.ErrNotFound)
	router := testutil.Must(client.Router(ctx, "books", shardwright.RouterConfig{Zone: "z2"}))
	read := func() (string, error) {
		return shardwright.Read(ctx, router, "key", func(_ context.Context, route shardwright.Picked) (string, error) {
			return route.Address, nil
		})
	}
	testutil.Is(t, testutil.Second(read()), shardwright.ErrUnavailable)

	changed := router.Changed()
	testutil.Must(client.LoadCollection(ctx, "books", shardwright.LoadConfig{Replicas: 2}))
	for routes, err := range client.WatchRoutes(ctx, "books") {
		testutil.Is(t, err, nil)
		if !slices.ContainsFunc(routes.Channels, func(c *shardwright.ChannelRoute) bool { return len(c.Readers) < 2 }) {
			break
		}
	}
	testutil.Next(t, changed)
	var refreshes sync.WaitGroup
	for n := range 8 {
		refreshes.Go(func() {
			testutil.Must(client.CreateDatabase(ctx, fmt.Sprint("d", n)))
			if err := router.Refresh(ctx); err != nil || len(router.Locate("key").Readers) != 2 {
				t.Errorf("after a refresh the route is %+v: %v", router.Locate("key"), err)
			}
		})
	}
	refreshes.Wait()
	testutil.Equal(t, testutil.Must(read()), "host2")
	testutil.Equal(t, router.Routes().Channels, testutil.Must(client.Routes(ctx, "books")).Channels)

	cluster.Kill("m1")
	testutil.Eventually(t, "the router is stale", router.Stale)
	testutil.Equal(t, testutil.Must(read()), "host2")
	cluster.Restart("m1")

	testutil.Must(client.DropCollection(ctx, "books"))
	testutil.Is(t, router.Refresh(ctx), nil)
	testutil.Equal(t, []any{router.Stale(), router.Locate("key").Owner == nil}, []any{false, true})
	cluster.Settle()
	testutil.Must(client.CreateCollection(ctx, "books", shardwright.CollectionConfig{Channels: 5}))
	owner := testutil.Must(shardwright.Send(ctx, router, "key", func(_ context.Context, channel uint32, _ shardwright.OwnerRoute) (uint32, error) {
		return channel, nil
	}))
	testutil.Equal(t, owner, shardwright.ChannelOf("key", 5))
	router.Close()
	testutil.Is(t, router.Refresh(ctx), shardwright.ErrInvalid)
}

func TestTheHistorySaysWhoMovedWhat(t *testing.T) {
	cluster, _ := fleet(t, 1)
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Patience)
	defer cancel()
	client := testutil.Must(shardwright.NewClient(shardwright.Config{Endpoints: cluster.Endpoints(), Actor: "zoë", Timeout: testutil.Patience}))
	defer client.Close()
	onW1 := shardwright.AssignmentFilter{Node: "w1"}
	before, then := testutil.Must(client.Assignments(ctx, onW1)), time.Now()
	testutil.Eventually(t, "a millisecond has passed", func() bool { return time.Now().UnixMilli() > then.UnixMilli() })
	testutil.Must(client.CordonNode(ctx, "w1"))

	filter := shardwright.HistoryFilter{Actor: "zoë"}
	var followed []shardwright.HistoryEvent
	for event, err := range client.FollowHistory(ctx, filter) {
		testutil.Is(t, err, nil)
		if followed = append(followed, event); len(followed) == 1 {
			cluster.Restart("m1")
			testutil.Must(client.DrainNode(ctx, "w1"))
		} else if event.Kind == "moved" {
			testutil.Equal(t, []any{event.From, event.To, *event.Channel, event.Cause.ActorSource}, []any{"w1", "w2", before[0].Channel, "claim"})
			break
		}
	}
	testutil.Equal(t, followed, testutil.Must(client.History(ctx, filter))[:len(followed)])
	filter.After, filter.Changes = followed[0].Cursor, true
	testutil.Equal(t, testutil.Must(client.History(ctx, filter)), followed[1:2])
	testutil.Equal(t, testutil.Must(client.AssignmentsAt(ctx, onW1, then)), before)
}

func TestAClientRefusesAnotherCluster(t *testing.T) {
	t.Parallel()
	cluster := shardwrighttest.Start(t, shardwrighttest.Config{})
	client := testutil.Must(shardwright.NewClient(shardwright.Config{Endpoints: cluster.Endpoints(), ClusterID: "ab", Timeout: testutil.Patience}))
	defer client.Close()
	testutil.Is(t, testutil.Second(client.CreateDatabase(t.Context(), "d")), shardwright.ErrWrongCluster)
}
