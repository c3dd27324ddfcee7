//go:build linux

package worker_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/testutil"
	"shardwright.example/shardwright/shardwrighttest"
	"shardwright.example/shardwright/worker"
)

// TestMain lets the test binary be a worker in a process of its own, which the tests can kill.
func TestMain(m *testing.M) {
	dir, isWorker := os.LookupEnv("TEST_WORKER_STATE_DIR")
	if !isWorker {
		os.Exit(m.Run())
	}
	client := testutil.Must(shardwright.NewClient(shardwright.ConfigFromEnv()))
	log.Fatal(worker.Run(context.Background(), client, worker.Config{ID: "child", StateDir: dir}, worker.Handler{
		Own: func(ctx context.Context, own *worker.Ownership) error {
			fmt.Println("owns")
			if dir == "" {
				// The first thing that it does after the freeze is to look.
				runtime.LockOSThread()
				_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
				fmt.Println(ctx.Err(), "/", context.Cause(own))
			}
			return nil
		},
	}))
}

func startChild(t *testing.T, cluster *shardwrighttest.Cluster, stateDir string) (*os.Process, <-chan string) {
	child := exec.CommandContext(t.Context(), testutil.Must(os.Executable()))
	child.Env, child.Stderr = append(cluster.Env(), "TEST_WORKER_STATE_DIR="+stateDir), t.Output()
	output, lines := bufio.NewScanner(testutil.Must(child.StdoutPipe())), make(chan string, 64)
	testutil.Is(t, child.Start(), nil)
	t.Cleanup(func() { _ = child.Wait() })
	go func() {
		for output.Scan() {
			lines <- output.Text()
		}
	}()
	return child.Process, lines
}

func TestAnOwnershipIsOverTheMomentThatAFrozenProcessGoesOn(t *testing.T) {
	cluster, client := start(t, shortLease)
	testutil.Must(client.CreateCollection(t.Context(), "books", oneChannel))
	child, lines := startChild(t, cluster, "")
	testutil.Equal(t, testutil.Next(t, lines), "owns")
	owned, handler := owners()
	cluster.StartWorker(worker.Config{ID: "w2"}, handler)
	testutil.Next(t, owned)
	testutil.Is(t, child.Signal(syscall.SIGCONT), nil)
	testutil.Equal(t, testutil.Next(t, lines), "context canceled / the ownership was lost")
}

func TestWithAStateDirectoryACrashCostsNoLease(t *testing.T) {
	// Without the proof, no test could wait this out.
	cluster, client := start(t, "1h")
	testutil.Must(client.CreateCollection(t.Context(), "books", oneChannel))
	dir := t.TempDir()
	first, lines := startChild(t, cluster, dir)
	testutil.Equal(t, testutil.Next(t, lines), "owns")
	testutil.Eventually(t, "the lock file has the welcome", func() bool {
		return bytes.Contains(testutil.Must(os.ReadFile(dir+"/child.lock")), []byte(`"welcomed":true`))
	})
	testutil.Is(t, first.Kill(), nil)

	// The two libraries read each other's records.
	rust := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("SHARDWRIGHT_BINARY"), "shardwright"), "worker", "--id", "child", "--state-dir", dir)
	rust.Env = cluster.Env()
	events := bufio.NewReader(testutil.Must(rust.StdoutPipe()))
	testutil.Is(t, rust.Start(), nil)
	acquired := make(chan error, 1)
	go func() { acquired <- testutil.Second(events.ReadString('\n')) }()
	testutil.Is(t, testutil.Next(t, acquired), nil)
	testutil.Eventually(t, "the lock file has both welcomes", func() bool {
		return bytes.Count(testutil.Must(os.ReadFile(dir+"/child.lock")), []byte(`"welcomed":true`)) == 2
	})
	testutil.Is(t, rust.Process.Kill(), nil)
	_ = rust.Wait()

	_, lines = startChild(t, cluster, dir)
	testutil.Equal(t, testutil.Next(t, lines), "owns")
}
