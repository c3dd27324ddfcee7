package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/internal/testutil"
	"shardwright.example/shardwright/shardwrighttest"
)

// cpuTime is how long a process's threads have run.
func cpuTime(pid int) (total time.Duration) {
	for _, path := range testutil.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		var running time.Duration
		testutil.Must(fmt.Sscan(string(testutil.Must(os.ReadFile(path))), &running))
		total += running
	}
	return total
}

func residentMiB(pid int) (size float64) {
	_, rest, _ := strings.Cut(string(testutil.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "VmRSS:")
	testutil.Must(fmt.Sscan(rest, &size))
	return size / 1024
}

// Each operation is one second in which this program only keeps its lease, at the default settings.
func BenchmarkIdleWorker(b *testing.B) {
	program := filepath.Join(b.TempDir(), "chaosworker")
	if output, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	for _, channels := range []uint32{1, 10_000} {
		b.Run(fmt.Sprint("channels=", channels), func(b *testing.B) {
			cluster := shardwrighttest.Start(b, shardwrighttest.Config{})
			process := exec.CommandContext(b.Context(), program, "-id", "w1")
			process.Env = cluster.Env()
			testutil.Is(b, process.Start(), nil)
			b.Cleanup(func() { _ = process.Wait() })
			cluster.CreateCollection("books", shardwright.CollectionConfig{Channels: channels})
			pid := process.Process.Pid
			before := cpuTime(pid)
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(100*float64(cpuTime(pid)-before)/float64(b.Elapsed()), "%core")
			b.ReportMetric(residentMiB(pid), "MiB")
		})
	}
}
