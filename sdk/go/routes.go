package shardwright

import (
	"cmp"
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"sort"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

// Routes says which nodes serve a collection's channels. A table and its parts are shared, so do not edit them.
type Routes struct {
	// Version is the log index that it reflects. Within an Epoch it never falls.
	Version, Epoch uint64
	// Loaded says that the collection has replicas.
	Loaded bool
	// Channels is in order of number. In an elastic collection the numbers have gaps.
	Channels []*ChannelRoute

	// For each root, its channels in order of range.
	roots [][]*ChannelRoute
}

// ChannelRoute says which nodes serve one channel.
type ChannelRoute struct {
	Channel uint32
	// Range holds its keys.
	Range HashRange
	// Owner is nil while it has none, as during a hand-over.
	Owner *OwnerRoute
	// Readers has one route for each replica in which that is complete.
	Readers []ReaderRoute
	// Standbys has the warm ones, in the order in which they would take over. They may not act, and have no Zone.
	Standbys []Endpoint
}

// Endpoint is a node in a route.
type Endpoint struct {
	Node, Address string
	// Zone is the node's value of the label that the setting spread-by names, if there is one.
	Zone string
}

// OwnerRoute says where a channel's writes go, and under which token.
type OwnerRoute struct {
	Endpoint
	Token uint64
}

// ReaderRoute is a complete route in one replica: a serving reader, and every segment of one version of the channel.
type ReaderRoute struct {
	Endpoint
	Replica uint32
	// Version is the version of the channel that Checkpoint and Segments belong to.
	Version    uint64
	Checkpoint []byte
	Segments   []SegmentRoute
}

// SegmentRoute says where a segment's copy is.
type SegmentRoute struct {
	Endpoint
	ID string
}

// Routes returns what can serve a collection now. To follow that, use [Client.Router].
func (c *Client) Routes(ctx context.Context, collection string) (*Routes, error) {
	parts, err := pages[pb.RoutesUpdate](ctx, c, pb.Placement_GetRoutes_FullMethodName, &pb.GetRoutesRequest{Collection: collection, Ranges: true})
	if err != nil {
		return nil, err
	}
	return (*Routes)(nil).updated(parts, true)
}

// Locate returns the route of the channel that a key belongs to. It is never nil.
func (r *Routes) Locate(key string) *ChannelRoute { return r.LocateHash(Hash(key)) }

// LocateHash is like [Routes.Locate], for a key's [Hash].
func (r *Routes) LocateHash(hash uint64) *ChannelRoute {
	parts := r.roots[hash%uint64(len(r.roots))]
	return parts[sort.Search(len(parts)-1, func(i int) bool { return hash < parts[i+1].Range.First })]
}

// Channel returns a channel's route, or nil if there is no such channel now.
func (r *Routes) Channel(channel uint32) *ChannelRoute {
	if i, ok := r.position(channel); ok {
		return r.Channels[i]
	}
	return nil
}

func (r *Routes) position(channel uint32) (int, bool) {
	if uint64(channel) < uint64(len(r.Channels)) && r.Channels[channel].Channel == channel {
		return int(channel), true
	}
	return slices.BinarySearchFunc(r.Channels, channel, func(route *ChannelRoute, channel uint32) int {
		return cmp.Compare(route.Channel, channel)
	})
}

var errMalformedRoutes = fault.Internal.New("the member sent routes that do not give each key one channel")

// updated applies all parts of one update to a table, which is nil before the first. It returns the same table if
// nothing changes. With whole, the update lists every channel.
func (r *Routes) updated(parts []*pb.RoutesUpdate, whole bool) (*Routes, error) {
	if len(parts) == 0 {
		return nil, errMalformedRoutes
	}
	last := parts[len(parts)-1]
	sameShape := r != nil && r.Epoch == last.Epoch && uint64(len(r.roots)) == uint64(last.ChannelCount)
	if sameShape && !whole && len(parts) == 1 && len(last.Channels)+len(last.Retired) == 0 && r.Loaded == last.Loaded {
		return r, nil
	}
	channels := map[uint32]*ChannelRoute{}
	if sameShape && !whole {
		for _, route := range r.Channels {
			channels[route.Channel] = route
		}
	}
	for _, part := range parts {
		for _, route := range part.Channels {
			channels[route.Channel] = channelRouteFrom(route, last.ChannelCount)
		}
		for _, retired := range part.Retired {
			delete(channels, retired)
		}
	}
	next := &Routes{Version: last.Version, Epoch: last.Epoch, Loaded: last.Loaded}
	next.Channels = slices.SortedFunc(maps.Values(channels), func(a, b *ChannelRoute) int { return cmp.Compare(a.Channel, b.Channel) })
	if sameShape && r.Loaded == next.Loaded && reflect.DeepEqual(r.Channels, next.Channels) {
		return r, nil
	}
	if !next.index(last.ChannelCount) {
		return nil, errMalformedRoutes
	}
	return next, nil
}

// index fills in the roots, and reports whether the channels' ranges cover each of them exactly once.
func (r *Routes) index(roots uint32) bool {
	if roots == 0 || uint64(roots) > uint64(len(r.Channels)) {
		return false
	}
	r.roots = make([][]*ChannelRoute, roots)
	for _, route := range r.Channels {
		if route.Range.Root >= roots {
			return false
		}
		r.roots[route.Range.Root] = append(r.roots[route.Range.Root], route)
	}
	for _, parts := range r.roots {
		slices.SortFunc(parts, func(a, b *ChannelRoute) int { return cmp.Compare(a.Range.First, b.Range.First) })
		var next uint64
		for i, route := range parts {
			// After the last hash, next is 0 again.
			if route.Range.First != next || i > 0 && next == 0 {
				return false
			}
			next = route.Range.Last + 1
		}
		if len(parts) == 0 || next != 0 {
			return false
		}
	}
	return true
}

// unserved returns the same channels, with no node.
func (r *Routes) unserved() *Routes {
	next := &Routes{Version: r.Version, Epoch: r.Epoch}
	next.Channels = each(r.Channels, func(route *ChannelRoute) *ChannelRoute {
		return &ChannelRoute{Channel: route.Channel, Range: route.Range}
	})
	if !r.Loaded && reflect.DeepEqual(r.Channels, next.Channels) {
		return r
	}
	next.index(uint32(len(r.roots)))
	return next
}

func channelRouteFrom(c *pb.ChannelRoute, roots uint32) *ChannelRoute {
	route := &ChannelRoute{
		Channel:  c.Channel,
		Range:    cmp.Or(rangeFrom(c.Range), HashRange{Root: c.Channel, Roots: roots, Last: math.MaxUint64}),
		Standbys: each(c.Standbys, func(s *pb.StandbyRoute) Endpoint { return Endpoint{Node: s.Node, Address: s.Address} }),
		Readers: each(c.Readers, func(r *pb.ReaderRoute) ReaderRoute {
			segments := each(r.Segments, func(s *pb.SegmentRoute) SegmentRoute {
				return SegmentRoute{Endpoint{s.Node, s.Address, s.GetZone()}, s.Id}
			})
			return ReaderRoute{Endpoint{r.Node, r.Address, r.GetZone()}, r.Replica, r.Version, r.Checkpoint, segments}
		}),
	}
	if o := c.Owner; o != nil {
		route.Owner = &OwnerRoute{Endpoint{o.Node, o.Address, o.GetZone()}, o.Token}
	}
	return route
}
