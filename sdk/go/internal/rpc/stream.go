package rpc

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"shardwright.example/shardwright/internal/fault"
)

// Stream is an open stream of responses.
type Stream struct {
	remote *Remote
	conn   *conn
	caller context.Context
	stream grpc.ClientStream
	cancel context.CancelFunc
	// Stops waiting for the client to be closed.
	detach func() bool
}

// Open opens a stream, which the caller closes. A refusal of the request comes from the first Recv.
func (r *Remote) Open(caller context.Context, a *Attempts, method string, request proto.Message) (*Stream, error) {
	var opened *Stream
	err := r.retry(caller, a, request, func(c *conn, _ uint64) *fault.Error {
		ctx, cancel := context.WithCancel(r.addressed(caller))
		s := &Stream{remote: r, conn: c.share(), caller: caller, cancel: cancel, detach: context.AfterFunc(r.Closed, cancel)}
		timer := time.AfterFunc(time.Until(a.attemptDeadline()), cancel)
		err := s.start(ctx, method, request)
		if !timer.Stop() {
			s.Close()
			return r.blame(caller, c, a.timedOut(caller, fault.Unavailable, "the member"))
		}
		if err != nil {
			s.Close()
			return r.blame(caller, c, Classify(err, nil, false))
		}
		opened = s
		return nil
	})
	return opened, err
}

func (s *Stream) start(ctx context.Context, method string, request proto.Message) (err error) {
	if s.stream, err = s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method); err != nil {
		return err
	}
	if err := s.stream.SendMsg(request); err != nil {
		return err
	}
	_, err = s.stream.Header()
	return err
}

// Recv reads the next response, and returns io.EOF after the last. It fails if none comes within idle. After an error,
// open a new stream: that goes through another member if this one was at fault.
func (s *Stream) Recv(response proto.Message, idle time.Duration) error {
	timer := time.AfterFunc(idle, s.cancel)
	err := s.stream.RecvMsg(response)
	switch inTime := timer.Stop(); {
	case err == nil || err == io.EOF:
		return err
	case !inTime:
		return s.remote.blame(s.caller, s.conn, fault.Unknown.New("the member stopped responding"))
	}
	return s.remote.blame(s.caller, s.conn, Classify(err, s.stream.Trailer(), true))
}

// Close may be called on nil, and only once otherwise.
func (s *Stream) Close() {
	if s != nil {
		s.detach()
		s.cancel()
		s.conn.release()
	}
}
