package shardwright

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"os"
	"strconv"
	"testing"

	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/testutil"
)

// hexNumber is a hash as the vectors write it.
type hexNumber uint64

func (n *hexNumber) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(string(text), 16, 64)
	*n = hexNumber(value)
	return err
}

func TestTheSharedVectors(t *testing.T) {
	var vectors struct {
		Keys []struct {
			KeyHex string `json:"key_hex"`
			Hash   hexNumber
		}
		Tables []struct {
			Roots    uint32
			Channels []struct {
				Channel uint32
				Range   struct {
					Root, Roots uint32
					First, Last hexNumber
				}
			}
			Expect []uint32
			Hashes []struct {
				Hash    hexNumber
				Channel uint32
			}
		}
	}
	testutil.Is(t, json.Unmarshal(testutil.Must(os.ReadFile("../../proto/key-vectors.json")), &vectors), nil)
	if len(vectors.Keys) == 0 || len(vectors.Tables) == 0 {
		t.Fatal("there are no vectors")
	}
	for _, table := range vectors.Tables {
		update := &pb.RoutesUpdate{ChannelCount: table.Roots}
		for _, c := range table.Channels {
			keys := &pb.HashRange{Root: c.Range.Root, Roots: c.Range.Roots, First: uint64(c.Range.First), Last: uint64(c.Range.Last)}
			update.Channels = append(update.Channels, &pb.ChannelRoute{Channel: c.Channel, Range: keys})
		}
		routes := testutil.Must((*Routes)(nil).updated([]*pb.RoutesUpdate{update}, true))
		for i, vector := range vectors.Keys {
			key := string(testutil.Must(hex.DecodeString(vector.KeyHex)))
			testutil.Equal(t, Hash(key), uint64(vector.Hash))
			testutil.Equal(t, routes.Locate(key).Channel, table.Expect[i])
			testutil.Equal(t, ChannelOf(key, table.Roots), routes.Locate(key).Range.Root)
			for _, route := range routes.Channels {
				testutil.Equal(t, route.Range.Contains(key), route.Channel == table.Expect[i])
			}
		}
		for _, edge := range table.Hashes {
			testutil.Equal(t, routes.LocateHash(uint64(edge.Hash)).Channel, edge.Channel)
		}
	}
}

func TestUpdatesAddUpAndASplitShowsAllAtOnce(t *testing.T) {
	part := func(channel uint32, first, last uint64) *pb.RoutesUpdate {
		route := &pb.ChannelRoute{Channel: channel, Range: &pb.HashRange{Roots: 2, First: first, Last: last}}
		return &pb.RoutesUpdate{ChannelCount: 2, Channels: []*pb.ChannelRoute{route}}
	}
	numbers := func(r *Routes) []uint32 { return each(r.Channels, func(c *ChannelRoute) uint32 { return c.Channel }) }
	whole := []*pb.RoutesUpdate{{ChannelCount: 2, Channels: []*pb.ChannelRoute{{Channel: 0}, {Channel: 1}}}}
	first := testutil.Must((*Routes)(nil).updated(whole, true))
	if testutil.Must(first.updated(whole, true)) != first || testutil.Must(first.updated([]*pb.RoutesUpdate{{ChannelCount: 2}}, false)) != first {
		t.Error("an update that changes nothing counts as a change")
	}

	low, high := part(2, 0, 99), part(3, 100, math.MaxUint64)
	testutil.Is(t, testutil.Second(first.updated([]*pb.RoutesUpdate{low, high}, false)), ErrInternal)
	low.Retired = []uint32{0}
	testutil.Is(t, testutil.Second(first.updated([]*pb.RoutesUpdate{low}, false)), ErrInternal)
	split := testutil.Must(first.updated([]*pb.RoutesUpdate{low, high}, false))
	testutil.Equal(t, [][]uint32{numbers(first), numbers(split)}, [][]uint32{{0, 1}, {1, 2, 3}})
	testutil.Equal(t, []*ChannelRoute{split.Channel(0), split.Channel(2), split.Channel(4)}, []*ChannelRoute{nil, split.LocateHash(98), nil})

	// A new stream's first update replaces the table.
	testutil.Equal(t, numbers(testutil.Must(split.updated(whole, true))), []uint32{0, 1})
}
