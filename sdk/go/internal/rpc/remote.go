// Package rpc makes calls on a cluster: it finds a member that can serve, retries, and makes writes safe to repeat.
package rpc

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

// How long new requests may carry a log index after a member gave it.
const indexTTL = 5 * time.Second

var errClosed = fault.Invalid.New("the client is closed")

// RemoteOf returns the Remote of a *shardwright.Client. That package sets it, so that package worker can share a
// client's connection settings without their being public.
var RemoteOf func(client any) *Remote

// Remote stays connected to one member that can serve, and to no other cluster.
type Remote struct {
	Dialer *Dialer
	// Discover is whether the addresses that members advertise are used too.
	Discover bool
	// Actor is who the caller claims to be. Set it before the first call.
	Actor string
	// Closed ends with Close.
	Closed context.Context

	close    context.CancelFunc
	given    []string
	sessions sessions
	// Held while looking for a member, so that concurrent calls share one search.
	searching chan struct{}

	mu         sync.Mutex
	clusterID  string
	epoch      uint64
	advertised []string
	current    *conn
	lastFailed string
	// The last log index that current gave, and when.
	index   uint64
	indexAt time.Time
}

// conn is a connection to one member. It is closed by its last user, so that leaving a member fails no other call.
type conn struct {
	*grpc.ClientConn
	address string
	users   atomic.Int64
}

func (c *conn) share() *conn {
	c.users.Add(1)
	return c
}

func (c *conn) release() {
	if c != nil && c.users.Add(-1) == 0 {
		// Closing waits for a write, which a frozen member can hold up.
		go c.Close()
	}
}

// NewRemote connects at the first call.
func NewRemote(endpoints []string, clusterID string, discover bool, security Security) (*Remote, error) {
	if len(endpoints) == 0 {
		return nil, fault.Invalid.New("no endpoint: name at least one member as host:port")
	}
	dialer, err := NewDialer(security)
	if err != nil {
		return nil, err
	}
	for _, endpoint := range endpoints {
		if err := dialer.Check(endpoint); err != nil {
			return nil, err
		}
	}
	if clusterID != "" {
		id, err := strconv.ParseUint(clusterID, 16, 64)
		if err != nil {
			return nil, fault.Invalid.New("bad cluster id %q: use the 16 hexadecimal digits that `status` shows", clusterID)
		}
		clusterID = fmt.Sprintf("%016x", id)
	}
	r := &Remote{
		Dialer:    dialer,
		Discover:  discover,
		given:     slices.Clone(endpoints),
		sessions:  sessions{slots: make(chan struct{}, writesInFlight)},
		searching: make(chan struct{}, 1),
		clusterID: clusterID,
	}
	r.Closed, r.close = context.WithCancel(context.Background())
	return r, nil
}

// Close ends streams, and lets no further attempt begin.
func (r *Remote) Close() {
	r.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.use(nil)
}

// Known returns the given and the advertised addresses, and the cluster's id if there is one yet.
func (r *Remote) Known() (addresses []string, clusterID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Distinct(r.given, r.advertised), r.clusterID
}

// Distinct joins lists of addresses, and keeps the first of each.
func Distinct(lists ...[]string) []string {
	var all []string
	for _, address := range slices.Concat(lists...) {
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// LearnFromWelcome lets an owner's commit find the cluster even if the given endpoints were removed before the
// client's first call.
func (r *Remote) LearnFromWelcome(welcome *pb.Welcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clusterID == "" {
		r.clusterID, r.epoch = welcome.ClusterId, welcome.Epoch
	}
	if r.Discover && r.clusterID == welcome.ClusterId && r.epoch <= welcome.Epoch {
		r.advertised = welcome.Members
	}
}

// addressed names the cluster that a call is meant for. It drops the caller's own metadata, which is not for members.
func (r *Remote) addressed(ctx context.Context) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	md := metadata.MD{}
	if r.clusterID != "" {
		md = metadata.Pairs("shardwright-cluster", r.clusterID, "shardwright-epoch", strconv.FormatUint(r.epoch, 10))
	}
	if r.Actor != "" {
		md.Set("shardwright-actor-bin", r.Actor)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// use needs the lock.
func (r *Remote) use(c *conn) {
	r.current.release()
	r.current = nil
	if c != nil && r.Closed.Err() == nil {
		r.current = c.share()
	}
}

func (r *Remote) fresh() (*conn, uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == nil || time.Since(r.indexAt) >= indexTTL {
		return nil, 0
	}
	return r.current.share(), r.index
}

// connect returns a member that has recently shown that it can serve, and the log index that it gave then. The caller
// releases it. It never fails as Unknown.
func (r *Remote) connect(ctx context.Context, a *Attempts) (*conn, uint64, error) {
	if r.Closed.Err() != nil {
		return nil, 0, errClosed
	}
	if c, index := r.fresh(); c != nil {
		return c, index, nil
	}
	waiting, cancel := context.WithDeadline(ctx, a.deadline)
	defer cancel()
	select {
	case r.searching <- struct{}{}:
		defer func() { <-r.searching }()
	case <-waiting.Done():
		return nil, 0, a.timedOut(ctx, fault.Unavailable, strings.Join(r.given, ", "))
	}
	if c, index := r.fresh(); c != nil {
		return c, index, nil
	}
	c, description, err := r.probe(ctx, a)
	if err != nil {
		return nil, 0, err
	}
	// Even a member that is cut off knows where the others are.
	r.learn(c, description)
	if description.Index == nil && a.mode != AnyMember {
		c.release()
		return nil, 0, fault.Unavailable.New("%s", description.Trouble)
	}
	return c, description.GetIndex(), nil
}

func (r *Remote) learn(c *conn, description *pb.Description) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if description.ClusterId != "" {
		r.clusterID, r.epoch = description.ClusterId, description.Epoch
		if r.Discover {
			r.advertised = description.Addresses
		}
	}
	if description.Index == nil {
		r.use(nil)
		return
	}
	r.use(c)
	r.index, r.indexAt = *description.Index, time.Now()
}

// blame leaves a member if e is its fault, and not the request's or the caller's. A member of another cluster at its
// address counts as unavailable.
func (r *Remote) blame(ctx context.Context, c *conn, e *fault.Error) *fault.Error {
	kind := e.Kind
	if kind == fault.WrongCluster {
		kind = fault.Unavailable
	}
	// Each code is about the request, and comes from a member that works.
	if e.Code != "" || !fault.IsTemporary(kind) || ctx.Err() == context.Canceled {
		return e
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == c {
		r.lastFailed = c.address
		r.use(nil)
	}
	return kind.New("%s: %v", c.address, e)
}
