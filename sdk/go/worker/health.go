package worker

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	"shardwright.example/shardwright"
)

// Health is the health of the workers that were started with it, for an orchestrator. Its zero value is ready for use.
//
// As an [http.Handler] it serves /healthz, /readyz and /metrics, as `shardwright worker --health` does. They need no
// credential, and a reason can quote a failed load's error, so serve them on a private address.
type Health struct {
	mu    sync.Mutex
	nodes map[string]*status
}

// add replaces an earlier worker with the same id.
func (h *Health) add(id string, clock clock) *status {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nodes == nil {
		h.nodes = map[string]*status{}
	}
	h.nodes[id] = &status{id: id, clock: clock, serving: map[shardwright.Kind]int{}}
	return h.nodes[id]
}

// each visits the nodes in order of id, and returns how many there are.
func (h *Health) each(visit func(*status)) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(h.nodes)) {
		h.nodes[id].update(visit)
	}
	return len(h.nodes)
}

// Alive fails once one of the workers has ended. The cluster plays no part, so an outage restarts no process.
func (h *Health) Alive() (err error) {
	h.each(func(s *status) {
		if s.ended {
			err = cmp.Or(err, s.because("has ended"))
		}
	})
	return err
}

// Ready says why a worker does not serve all that it should, or returns nil.
//
// One that is ready and serves something stays ready while it loads more. One that is stopping is not ready. One that
// has lost its lease is ready only if it was before, and still serves readers or segments.
func (h *Health) Ready() (err error) {
	if h.each(func(s *status) { err = cmp.Or(err, s.readiness(s.now())) }) == 0 {
		return errors.New("no worker has started")
	}
	return err
}

// WriteMetrics writes the metrics of the running workers in Prometheus's text format.
func (h *Health) WriteMetrics(w io.Writer) error {
	// No lock is held while w is written to.
	var page bytes.Buffer
	family := func(name, kind, help string, samples func(s *status, add func(labels string, value any))) {
		name = "shardwright_worker_" + name
		fmt.Fprintf(&page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
		h.each(func(s *status) {
			if !s.ended {
				samples(s, func(labels string, value any) { fmt.Fprintf(&page, "%s{node=%q%s} %v\n", name, s.id, labels, value) })
			}
		})
	}
	single := func(name, kind, help string, value func(*status) any) {
		family(name, kind, help, func(s *status, add func(string, any)) { add("", value(s)) })
	}
	number := map[bool]int{true: 1}

	single("ready", "gauge", "Whether the node serves all that it should.",
		func(s *status) any { return number[s.readiness(s.now()) == nil] })
	single("connected", "gauge", "Whether the node has a stream to the leader.",
		func(s *status) any { return number[s.connected] })
	single("lease_remaining_seconds", "gauge", "Time until the node's lease runs out.",
		func(s *status) any { return max(0, s.leaseEnd-s.now()).Seconds() })
	family("assignments", "gauge", "Assignments that the node serves.", func(s *status, add func(string, any)) {
		for _, kind := range []shardwright.Kind{shardwright.KindOwner, shardwright.KindReader, shardwright.KindSegment} {
			add(fmt.Sprintf(",kind=%q", kind), s.serving[kind])
		}
	})
	single("loads_in_flight", "gauge", "Loads and preparations that are running.",
		func(s *status) any { return s.loadsRunning })
	single("load_failures_total", "counter", "Loads and preparations that failed.",
		func(s *status) any { return s.loadFailures })
	single("ownerships_lost_total", "counter", "Ownerships that the lease or the release timeout ended.",
		func(s *status) any { return s.ownershipsLost })
	_, err := page.WriteTo(w)
	return err
}

// ServeHTTP answers a probe with 200, or with 503 and the reason.
func (h *Health) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	probe := map[string]func() error{"/healthz": h.Alive, "/readyz": h.Ready}[r.URL.Path]
	switch {
	case probe == nil && r.URL.Path != "/metrics":
		http.Error(w, "use /healthz, /readyz or /metrics", http.StatusNotFound)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "use GET", http.StatusMethodNotAllowed)
	case probe == nil:
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		// An error means that the scraper has gone.
		_ = h.WriteMetrics(w)
	default:
		if err := probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
