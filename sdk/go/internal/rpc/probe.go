package rpc

import (
	"context"
	"slices"
	"strings"
	"time"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

// The delay before the next address is tried beside the earlier ones.
const stagger = 150 * time.Millisecond

type probed struct {
	conn        *conn
	description *pb.Description
	err         *fault.Error
}

// probe returns the first member that can reach a quorum, or else any that responded.
func (r *Remote) probe(caller context.Context, a *Attempts) (*conn, *pb.Description, error) {
	addresses := r.candidates()
	deadline := a.attemptDeadline()
	ctx, cancel := context.WithDeadline(caller, deadline)
	defer cancel()

	responses := make(chan probed)
	var fallback probed
	var failure *fault.Error
	var settle <-chan time.Time
	for waiting, unanswered := addresses, len(addresses); unanswered > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 {
			go r.describe(ctx, waiting[0], responses)
			waiting, next = waiting[1:], time.After(stagger)
		}
		select {
		case response := <-responses:
			unanswered--
			switch {
			case response.err != nil:
				// A refusal, such as that of another cluster, says most, and an address where nothing listens least.
				if failure == nil || fault.IsTemporary(failure) && (!fault.IsTemporary(response.err) || isOfTLS(response.err)) {
					failure = response.err
				}
			case response.description.Index != nil:
				fallback.conn.release()
				return response.conn, response.description, nil
			case fallback.conn == nil:
				// This leaves the caller time to use it, in case the others never respond.
				fallback, settle = response, time.After(time.Until(deadline)/2)
			default:
				response.conn.release()
			}
		case <-next:
		case <-settle:
			unanswered = 0
		case <-ctx.Done():
			unanswered = 0
		}
	}
	all := strings.Join(addresses, ", ")
	switch {
	case fallback.conn != nil:
		return fallback.conn, fallback.description, nil
	case ctx.Err() != nil || !time.Now().Before(deadline):
		return nil, nil, a.timedOut(caller, fault.Unavailable, all)
	case fault.IsTemporary(failure) && isOfTLS(failure):
		return nil, nil, fault.Unavailable.New("cannot set up TLS with %v; check the certificates, and that the members use TLS", failure)
	case fault.IsTemporary(failure):
		return nil, nil, fault.Unavailable.New("no member answers at %s (%v); start one, or check the endpoints", all, failure)
	}
	return nil, nil, failure
}

// isOfTLS goes by the prefix of crypto/tls's errors, since gRPC passes on only their text.
func isOfTLS(e *fault.Error) bool { return strings.Contains(e.Message, ": tls: ") }

// candidates lists every known member: the one in use first, and the one that failed last at the end.
func (r *Remote) candidates() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	rank := func(address string) int {
		switch {
		case r.current != nil && address == r.current.address:
			return 0
		case address == r.lastFailed:
			return 2
		}
		return 1
	}
	addresses := Distinct(r.given, r.advertised)
	slices.SortStableFunc(addresses, func(a, b string) int { return rank(a) - rank(b) })
	return addresses
}

func (r *Remote) describe(ctx context.Context, address string, responses chan<- probed) {
	response := probed{description: &pb.Description{}}
	response.conn, response.err = r.dial(address)
	if response.err == nil {
		response.err = r.invoke(ctx, response.conn, pb.Cluster_Describe_FullMethodName, &pb.DescribeRequest{}, response.description)
		if response.err != nil {
			// The connection in use may be the one that is broken, so the next search makes a new one.
			r.blame(ctx, response.conn, response.err)
			response.conn.release()
			response = probed{err: response.err.Kind.New("%s: %v", address, response.err)}
		}
	}
	select {
	case responses <- response:
	case <-ctx.Done():
		response.conn.release()
	}
}

func (r *Remote) dial(address string) (*conn, *fault.Error) {
	r.mu.Lock()
	if c := r.current; c != nil && c.address == address {
		defer r.mu.Unlock()
		return c.share(), nil
	}
	r.mu.Unlock()
	client, err := r.Dialer.Dial(address)
	if err != nil {
		// It is an advertised address, since the given ones have been checked. Another may do.
		return nil, fault.Unavailable.New("%v", err)
	}
	return (&conn{ClientConn: client, address: address}).share(), nil
}
