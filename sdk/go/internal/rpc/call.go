package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

// Call makes a call that is harmless to repeat, until it succeeds or its time is up.
func (r *Remote) Call(ctx context.Context, a *Attempts, method string, request, response proto.Message) error {
	return r.retry(ctx, a, request, func(c *conn, _ uint64) *fault.Error {
		return r.attempt(ctx, a, c, method, request, response)
	})
}

// Write makes a call so that it is applied at most once. identify puts an id into the request.
func (r *Remote) Write(ctx context.Context, a *Attempts, method string, request, response proto.Message, identify func(*pb.RequestId)) error {
	session, err := r.sessions.take(ctx, a.deadline)
	if err != nil {
		return err
	}
	defer func() { r.sessions.put(session) }()
	var id *pb.RequestId
	return r.retry(ctx, a, request, func(c *conn, index uint64) *fault.Error {
		if id == nil {
			id = session.next(index)
			identify(id)
		}
		e := r.attempt(ctx, a, c, method, request, response)
		if e == nil || e.Code != fault.RequestTooOld || a.maybeApplied {
			return e
		}
		// No attempt under this id can have been applied, so the next may have a new one, with a newer index.
		r.expireIndex(id.Seen)
		id = nil
		return fault.Unavailable.New("too many clients are writing at once: try again")
	})
}

func (r *Remote) expireIndex(index uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index == index {
		r.indexAt = time.Time{}
	}
}

func (r *Remote) retry(ctx context.Context, a *Attempts, request proto.Message, attempt func(*conn, uint64) *fault.Error) error {
	// gRPC would report text that is not UTF-8 as a fault of the connection.
	if _, err := proto.Marshal(request); err != nil {
		return fault.Invalid.New("cannot send the request: %v", err)
	}
	for {
		c, index, err := r.connect(ctx, a)
		if err == nil {
			e := attempt(c, index)
			c.release()
			if e == nil {
				return nil
			}
			err = e
		}
		if err := a.Failed(ctx, err); err != nil {
			return err
		}
	}
}

func (r *Remote) attempt(caller context.Context, a *Attempts, c *conn, method string, request, response proto.Message) *fault.Error {
	if err := caller.Err(); err != nil {
		return fault.Unavailable.New("the call was not sent: %v", err)
	}
	ctx, cancel := context.WithDeadline(caller, a.attemptDeadline())
	defer cancel()
	e := r.invoke(ctx, c, method, request, response)
	if e == nil {
		return nil
	}
	if deadline, _ := ctx.Deadline(); e.Kind == fault.Unknown && e.Code == "" && !time.Now().Before(deadline) {
		e = a.timedOut(caller, fault.Unknown, "the member")
	}
	return r.blame(caller, c, e)
}

func (r *Remote) invoke(ctx context.Context, c *conn, method string, request, response proto.Message) *fault.Error {
	var trailer metadata.MD
	// gRPC fills this in only if the call got as far as a connection.
	var member peer.Peer
	if err := c.Invoke(r.addressed(ctx), method, request, response, grpc.Trailer(&trailer), grpc.Peer(&member)); err != nil {
		return Classify(err, trailer, member.Addr != nil)
	}
	return nil
}
