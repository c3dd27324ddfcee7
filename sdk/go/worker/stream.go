package worker

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

const (
	// Past half of this many unsent messages the node holds its reports back, and at all of them the stream fails.
	sendBacklog = 4096
	// The pause between two looks at the cluster version.
	upgradePoll = 800 * time.Millisecond
)

// stream is one Attach call on a connection of its own, so that giving up a silent stream gives up its socket too.
type stream struct {
	// Its last item has an error.
	incoming chan received
	outgoing chan *pb.NodeMessage
	// These overtake outgoing, in which millions of reports may wait.
	heartbeats chan *pb.NodeMessage
	cancel     context.CancelFunc
	overflowed bool
}

type received struct {
	message *pb.LeaderMessage
	err     error
}

// openStream connects in the background. With awaitsUpgrade it sends nothing while cluster version 1 is in force, since
// each hello would register the node in the service "default".
func openStream(dialer *rpc.Dialer, address string, awaitsUpgrade bool) *stream {
	ctx, cancel := context.WithCancel(context.Background())
	s := &stream{
		incoming:   make(chan received, 4),
		outgoing:   make(chan *pb.NodeMessage, sendBacklog),
		heartbeats: make(chan *pb.NodeMessage, 4),
		cancel:     cancel,
	}
	go func() { s.deliver(ctx, received{err: s.run(ctx, dialer, address, awaitsUpgrade)}) }()
	return s
}

func (s *stream) run(ctx context.Context, dialer *rpc.Dialer, address string, awaitsUpgrade bool) error {
	conn, err := dialer.Dial(address)
	if err != nil {
		// It is an advertised address, since the given ones have been checked. Another may do.
		return fault.Unavailable.New("%v", err)
	}
	// Closing can take a while, and the driver should hear of the end first.
	context.AfterFunc(ctx, func() { conn.Close() })
	if awaitsUpgrade {
		status, err := pb.NewClusterClient(conn).GetStatus(ctx, &pb.GetStatusRequest{})
		if err != nil {
			return fault.Unavailable.New("%v", err)
		}
		if status.GetVersion().GetInForce() < 2 {
			_ = rpc.Sleep(ctx, upgradePoll)
			return fault.Conflict.New(wrongService)
		}
	}
	call, err := pb.NewWorkersClient(conn).Attach(ctx)
	if err != nil {
		return rpc.Classify(err, nil, false)
	}
	go s.write(call)
	for {
		message, err := call.Recv()
		if err == io.EOF {
			return fault.Unavailable.New("the member ended the stream")
		} else if err != nil {
			return rpc.Classify(err, call.Trailer(), true)
		}
		s.deliver(ctx, received{message: message})
	}
}

func (s *stream) deliver(ctx context.Context, item received) {
	select {
	case s.incoming <- item:
	case <-ctx.Done():
	}
}

// write ends at an error, which Recv then reports.
func (s *stream) write(call grpc.BidiStreamingClient[pb.NodeMessage, pb.LeaderMessage]) {
	done := call.Context().Done()
	for {
		var message *pb.NodeMessage
		select {
		case message = <-s.heartbeats:
		default:
			select {
			case message = <-s.heartbeats:
			case message = <-s.outgoing:
			case <-done:
				return
			}
		}
		if call.Send(message) != nil {
			return
		}
	}
}

func (s *stream) send(message *pb.NodeMessage) {
	queue := s.outgoing
	if message.GetHeartbeat() != nil {
		queue = s.heartbeats
	}
	if s.overflowed {
		return
	}
	select {
	case queue <- message:
	default:
		s.overflowed = true
	}
}

func (s *stream) isCongested() bool { return len(s.outgoing) > sendBacklog/2 }
