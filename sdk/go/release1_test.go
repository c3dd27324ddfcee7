//go:build unix

package shardwright_test

import (
	"context"
	"math"
	"os"
	"testing"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/testutil"
	"shardwright.example/shardwright/shardwrighttest"
	"shardwright.example/shardwright/worker"
)

func TestAMemberOfRelease1(t *testing.T) {
	binary := os.Getenv("SHARDWRIGHT_RELEASE_1")
	if binary == "" {
		t.Skip("SHARDWRIGHT_RELEASE_1 does not name the binary that tests/release/build-release-1 makes")
	}
	t.Parallel()
	cluster := shardwrighttest.Start(t, shardwrighttest.Config{Binary: binary, Settings: map[string]string{"lease": "20s"}})
	ctx, client := t.Context(), cluster.Client()
	committed := make(chan error, 64)
	cluster.StartWorker(worker.Config{ID: "w1"}, worker.Handler{Own: func(_ context.Context, own *worker.Ownership) error {
		committed <- testutil.Second(own.Commit([]byte{byte(own.Channel)}))
		return nil
	}})
	const count = 40
	cluster.CreateCollection("books", shardwright.CollectionConfig{Channels: count})
	for range count {
		testutil.Is(t, testutil.Next(t, committed), nil)
	}

	t.Run("lists its one service", func(t *testing.T) {
		services, err := client.Services(ctx)
		testutil.Is(t, err, nil)
		testutil.Equal(t, services, []shardwright.Service{{Name: "default", Nodes: 1, NodesUp: 1, Collections: 1}})
	})
	t.Run("lists channels", func(t *testing.T) {
		channels, err := client.Channels(ctx, "books")
		testutil.Is(t, err, nil)
		var want []shardwright.Channel
		for n, route := range testutil.Must(client.Routes(ctx, "books")).Channels {
			want = append(want, shardwright.Channel{Channel: uint32(n), Owner: "w1", Token: route.Owner.Token, Version: 1, Checkpoint: []byte{byte(n)}})
		}
		testutil.Equal(t, channels, want)
		testutil.Is(t, testutil.Second(client.Channels(ctx, "films")), shardwright.ErrNotFound)
		testutil.Is(t, testutil.Second(client.Channels(ctx, "bad name")), shardwright.ErrInvalid)
	})
	t.Run("takes later settings at the values that it implies", func(t *testing.T) {
		settings := map[string]string{"lease": "30s", "spread-by": "", "rebuild-delay": "0s", "load-half-life": "1m"}
		testutil.Is(t, testutil.Second(client.SetSettings(ctx, settings)), nil)
		testutil.Is(t, testutil.Second(client.Apply(ctx, shardwright.Manifest{Settings: settings})), nil)
		testutil.Equal(t, []any{testutil.Must(client.Settings(ctx)).Values["lease"], len(settings)}, []any{"30s", 4})
		testutil.Is(t, testutil.Second(client.SetSettings(ctx, map[string]string{"rebuild-delay": "1s"})), shardwright.ErrInvalid)
	})
	t.Run("is told to upgrade for a later change", func(t *testing.T) {
		for _, err := range []error{
			testutil.Second(client.SplitChannel(ctx, "books", 0)),
			testutil.Second(client.MergeChannels(ctx, "books", 0, 1)),
			testutil.Second(client.CancelResize(ctx, "books", 0)),
			testutil.Second(client.ReshardCollection(ctx, "books", 2)),
			testutil.Second(client.PermitNodes(ctx, 0, "w1")),
			testutil.Second(client.WaitForPermits(ctx, 0, "w1")),
			testutil.Second(client.UnpermitNodes(ctx, "w1")),
			testutil.Second(client.SetService(ctx, "default", shardwright.ServiceConfig{})),
		} {
			testutil.Is(t, err, shardwright.ErrConflict)
		}
	})
	t.Run("hands a checkpoint to a worker that starts from ranges", func(t *testing.T) {
		owners := make(chan *worker.Ownership, 64)
		cluster.StartWorker(worker.Config{ID: "w2", Ranges: true}, worker.Handler{Own: func(_ context.Context, own *worker.Ownership) error {
			owners <- own
			return nil
		}})
		testutil.Must(client.DrainNode(ctx, "w1"))
		own := testutil.Next(t, owners)
		testutil.Equal(t, own.Checkpoints(), []shardwright.RangeCheckpoint{{
			Channel: own.Channel, Range: shardwright.HashRange{Roots: 1, Last: math.MaxUint64}, Checkpoint: []byte{byte(own.Channel)},
		}})
	})
}
