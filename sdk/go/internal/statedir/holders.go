package statedir

import (
	"slices"

	"shardwright.example/shardwright/internal/pb"
)

// The most that a hello may name.
const maxPredecessors = 8

// holder is a process that has held the lock.
type holder struct {
	ClusterID   string `json:"cluster_id"`
	Epoch       uint64 `json:"epoch"`
	Incarnation uint64 `json:"incarnation"`
	// If it is false, the cluster and the epoch are those of the holder before it.
	Welcomed bool `json:"welcomed"`
}

// holders has the oldest first.
type holders []holder

// predecessors is what a process that has just taken the lock has proved to be gone, the newest first.
func (h holders) predecessors() []*pb.Predecessor {
	var gone []*pb.Predecessor
	for _, holder := range slices.Backward(h.newest()) {
		gone = append(gone, &pb.Predecessor{ClusterId: holder.ClusterID, Epoch: holder.Epoch, Incarnation: holder.Incarnation})
	}
	return gone
}

func (h holders) newest() holders { return h[max(0, len(h)-maxPredecessors):] }

// with adds the present holder. Earlier ones stay, since the leader may never have heard this one's proof. Those that
// were not welcomed had no lease, and are dropped so that a crash loop cannot push out the one that did.
func (h holders) with(present holder) holders {
	if !present.Welcomed {
		if len(h) == 0 {
			return h
		}
		present.ClusterID, present.Epoch = h[len(h)-1].ClusterID, h[len(h)-1].Epoch
	}
	kept := slices.DeleteFunc(slices.Clone(h), func(earlier holder) bool {
		return !earlier.Welcomed || earlier.Incarnation == present.Incarnation
	})
	return append(kept, present).newest()
}
