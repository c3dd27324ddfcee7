package worker

import (
	"slices"

	"shardwright.example/shardwright/internal/rpc"
)

// members is the addresses to try in turn. The one in use is last.
type members struct {
	// They are never forgotten, since they may be the only ones that this node can reach.
	given []string
	order []string
}

func (m *members) current() string { return m.order[len(m.order)-1] }

func (m *members) next() string {
	m.order = slices.Concat(m.order[1:], m.order[:1])
	return m.current()
}

// learn takes a welcome's list, which has the leader first. When a stream fails, the fault is with the member in use or
// with the leader, and any other member will do in both cases, so those two come last.
func (m *members) learn(advertised []string) {
	last := append(slices.Clone(advertised[:min(1, len(advertised))]), m.current())
	others := slices.DeleteFunc(slices.Concat(m.given, advertised), func(address string) bool {
		return slices.Contains(last, address)
	})
	m.order = rpc.Distinct(others, last)
}
