package shardwright

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"shardwright.example/shardwright/internal/pb"
)

// Hash is XXH64 of a key with seed 0. This never changes, so any language can do the same. A key may hold any bytes.
func Hash(key string) uint64 { return xxhash.Sum64String(key) }

// ChannelOf is the channel of a key in a collection that has this many channels and is not elastic. For any
// collection, use [Router.Locate].
func ChannelOf(key string, channels uint32) uint32 { return uint32(Hash(key) % uint64(channels)) }

// HashRange is the keys of a channel: those whose hash leaves Root when divided by Roots, and is from First to Last,
// both included.
type HashRange struct {
	// Roots is the number of channels that the collection was created with.
	Root, Roots uint32
	First, Last uint64
}

// Contains reports whether a key is in the range.
func (r HashRange) Contains(key string) bool { return r.ContainsHash(Hash(key)) }

// ContainsHash reports whether the keys with this hash are in the range.
func (r HashRange) ContainsHash(hash uint64) bool {
	return r.Roots > 0 && hash%uint64(r.Roots) == uint64(r.Root) && r.First <= hash && hash <= r.Last
}

func (r HashRange) String() string {
	return fmt.Sprintf("%d/%d:%016x-%016x", r.Root, r.Roots, r.First, r.Last)
}

// RangeCheckpoint is a checkpoint that Channel committed, and that counts for the keys of Range.
type RangeCheckpoint struct {
	Channel    uint32
	Range      HashRange
	Checkpoint []byte
}

func rangeFrom(r *pb.HashRange) HashRange {
	return HashRange{r.GetRoot(), r.GetRoots(), r.GetFirst(), r.GetLast()}
}

func rangeCheckpointFrom(c *pb.RangeCheckpoint) RangeCheckpoint {
	return RangeCheckpoint{c.Channel, rangeFrom(c.Range), c.Checkpoint}
}
