package shardwright

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// How long a node is avoided after a failure, and so the time between two probes of it.
	avoidFor = time.Second
	// A failed node that no request has probed for this long is forgotten.
	forgetAfter = 30 * time.Second
)

// Picked is one replica's complete route for a channel.
type Picked struct {
	*ReaderRoute
	Channel uint32
	// Stale says that this is only the last route that was known: the router is cut off from the cluster, or the
	// channel has no complete route now. Its nodes may still answer.
	Stale bool
}

// nodes yields the reader's node, and then each segment's.
func (p Picked) nodes() iter.Seq[*Endpoint] {
	return func(yield func(*Endpoint) bool) {
		if !yield(&p.Endpoint) {
			return
		}
		for i := range p.Segments {
			if !yield(&p.Segments[i].Endpoint) {
				return
			}
		}
	}
}

// Pick returns the first of [Router.Replicas]. If no replica serves the channel, that is the last route that was known,
// marked stale. It returns false if there has been none since the collection was loaded.
func (r *Router) Pick(channel uint32) (best Picked, ok bool) {
	failing, bestRank := r.order.snapshot(), 0
	for route := range r.view.Load().replicas(channel) {
		if rank := r.order.rank(route, failing); !ok || rank < bestRank {
			best, bestRank, ok = route, rank, true
		}
		if bestRank == 0 {
			break
		}
	}
	return best, ok
}

// Replicas returns all replicas that serve a channel, in the order in which to try them: those with a node that has
// just failed last, the router's zone first, and otherwise from a random one on.
func (r *Router) Replicas(channel uint32) []Picked {
	routes, failing := slices.Collect(r.view.Load().replicas(channel)), r.order.snapshot()
	slices.SortStableFunc(routes, func(a, b Picked) int { return r.order.rank(a, failing) - r.order.rank(b, failing) })
	return routes
}

// ReportFailure puts the routes through a node last for a second. [Read] does this by itself.
func (r *Router) ReportFailure(node string) {
	r.order.edit(func(failing map[string]time.Time) { failing[node] = time.Now().Add(avoidFor) })
}

// replicas yields a channel's routes from a random one on.
func (v *routerView) replicas(channel uint32) iter.Seq[Picked] {
	return func(yield func(Picked) bool) {
		at, ok := v.routes.position(channel)
		if !ok || len(v.readable[at].Readers) == 0 {
			return
		}
		readers, stale := v.readable[at].Readers, v.disconnected || len(v.routes.Channels[at].Readers) == 0
		first := rand.IntN(len(readers))
		for i := range readers {
			if !yield(Picked{&readers[(first+i)%len(readers)], channel, stale}) {
				return
			}
		}
	}
}

// replicaOrder ranks routes by their nodes' recent failures, and then by zone.
type replicaOrder struct {
	zone string
	// The nodes that have not answered since they failed, each with the time of its next probe. An edit replaces the map.
	failing atomic.Pointer[map[string]time.Time]
	editing sync.Mutex
}

func (o *replicaOrder) snapshot() map[string]time.Time {
	if failing := o.failing.Load(); failing != nil {
		return *failing
	}
	return nil
}

// rank is 0 for the best of routes: the share of its parts outside the zone in thousandths, and more if it is avoided.
func (o *replicaOrder) rank(route Picked, failing map[string]time.Time) int {
	if o.zone == "" && len(failing) == 0 {
		return 0
	}
	remote, penalty, parts := 0, 0, 1+len(route.Segments)
	for node := range route.nodes() {
		if o.zone != "" && node.Zone != o.zone {
			remote++
		}
		if probe, ok := failing[node.Node]; ok && penalty == 0 && time.Now().Before(probe) {
			penalty = 1001
		}
	}
	return penalty + (1000*remote+parts-1)/parts
}

func (o *replicaOrder) edit(edit func(map[string]time.Time)) {
	o.editing.Lock()
	defer o.editing.Unlock()
	failing := map[string]time.Time{}
	maps.Copy(failing, o.snapshot())
	maps.DeleteFunc(failing, func(_ string, probe time.Time) bool { return time.Since(probe) > forgetAfter })
	edit(failing)
	o.failing.Store(&failing)
}

func (o *replicaOrder) failed(route Picked) {
	probe := time.Now().Add(avoidFor)
	o.edit(func(failing map[string]time.Time) {
		for node := range route.nodes() {
			failing[node.Node] = probe
		}
	})
}

// trying makes a request the only probe of its route's failed nodes, so that the other requests go on avoiding them.
func (o *replicaOrder) trying(route Picked) {
	o.editFailing(route, func(failing map[string]time.Time, node string) { failing[node] = time.Now().Add(avoidFor) })
}

func (o *replicaOrder) answered(route Picked) {
	o.editFailing(route, func(failing map[string]time.Time, node string) { delete(failing, node) })
}

// editFailing takes no lock unless the route has a node that has failed.
func (o *replicaOrder) editFailing(route Picked, edit func(failing map[string]time.Time, node string)) {
	known := o.snapshot()
	if len(known) == 0 {
		return
	}
	var nodes []string
	for node := range route.nodes() {
		if _, ok := known[node.Node]; ok {
			nodes = append(nodes, node.Node)
		}
	}
	if len(nodes) > 0 {
		o.edit(func(failing map[string]time.Time) {
			for _, node := range nodes {
				edit(failing, node)
			}
		})
	}
}
