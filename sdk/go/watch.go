package shardwright

import (
	"context"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// A member sends an update twice a second, so a stream that is idle for this long is broken.
const idleTimeout = 3 * time.Second

// watch is a stream that has no end, and that outlives the member which it comes through.
type watch struct {
	client  *Client
	method  string
	request proto.Message
	// It is nil until the next response opens it.
	stream *rpc.Stream
	// The last error came from opening the stream, which has used up its attempts.
	gaveUp bool
}

func (w *watch) close() {
	w.stream.Close()
	w.stream = nil
}

// next reads one response. After an error, the next call opens a new stream.
func (w *watch) next(ctx context.Context, attempts *rpc.Attempts, response proto.Message) (err error) {
	idle := idleTimeout
	if w.stream == nil {
		w.stream, err = w.client.remote.Open(ctx, attempts, w.method, w.request)
		if w.gaveUp = err != nil; w.gaveUp {
			return err
		}
		// The first response may take a while to gather.
		idle = max(idle, w.client.timeout)
	}
	if err = w.stream.Recv(response, idle); err != nil {
		w.close()
	}
	if err == io.EOF {
		return fault.Unavailable.New("the member ended the stream")
	}
	return err
}

// retry repeats step, which calls next, until it succeeds or no member has served it for timeout.
func (w *watch) retry(ctx context.Context, timeout time.Duration, step func(*rpc.Attempts) error) error {
	attempts := rpc.NewAttempts(rpc.Read, timeout)
	for {
		wasOpen := w.stream != nil
		err := step(attempts)
		if err == nil || w.gaveUp {
			return err
		}
		if wasOpen {
			attempts = rpc.NewAttempts(rpc.Read, timeout)
		}
		if err := attempts.Failed(ctx, err); err != nil {
			return err
		}
	}
}

// routeWatch keeps a table of routes up to date.
type routeWatch struct {
	watch
	// It is nil before the first update, and is replaced whenever an update changes something.
	routes *Routes
}

func newRouteWatch(c *Client, collection string) *routeWatch {
	request := &pb.GetRoutesRequest{Collection: collection, Watch: true, Ranges: true}
	return &routeWatch{watch: watch{client: c, method: pb.Placement_GetRoutes_FullMethodName, request: request}}
}

// step reads and applies all parts of one update.
func (w *routeWatch) step(ctx context.Context, attempts *rpc.Attempts) error {
	whole := w.stream == nil
	var parts []*pb.RoutesUpdate
	for more := true; more; {
		part := &pb.RoutesUpdate{}
		if err := w.next(ctx, attempts, part); err != nil {
			return err
		}
		parts, more = append(parts, part), part.More
	}
	routes, err := w.routes.updated(parts, whole)
	if err != nil {
		w.close()
		return err
	}
	w.routes = routes
	return nil
}

// WatchRoutes yields a collection's routes now, and again after each change. Changes in quick succession may show as one.
//
// It moves to another member when its own fails. It ends, with an error, when ctx does, when no member has served it for
// [Config.Timeout], or when the collection is gone.
func (c *Client) WatchRoutes(ctx context.Context, collection string) iter.Seq2[*Routes, error] {
	return func(yield func(*Routes, error) bool) {
		w := newRouteWatch(c, collection)
		defer w.close()
		for {
			before := w.routes
			if err := w.retry(ctx, c.timeout, func(attempts *rpc.Attempts) error { return w.step(ctx, attempts) }); err != nil {
				yield(nil, err)
				return
			}
			if w.routes != before && !yield(w.routes, nil) {
				return
			}
		}
	}
}
