package rpc

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
)

// Well below the number of ids that the cluster remembers, so that a burst cannot evict the responses that its own
// retries need.
const writesInFlight = 1024

// sessions hands out request ids. The cluster keeps one response for each client id, so every write in flight has a
// client id of its own.
type sessions struct {
	slots chan struct{}

	mu   sync.Mutex
	idle []session
}

type session struct{ client, sequence uint64 }

// take waits until there is room for one more write.
func (s *sessions) take(ctx context.Context, deadline time.Time) (session, error) {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return session{}, fault.Unavailable.New("the write was not sent: %v", ctx.Err()).Because(ctx.Err())
	case <-time.After(time.Until(deadline)):
		return session{}, fault.Unavailable.New(
			"%d earlier writes of this client are still unanswered: send fewer at once, or allow more time", writesInFlight)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 {
		return session{client: rand.Uint64()}, nil
	}
	last := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return last, nil
}

func (s *sessions) put(used session) {
	s.mu.Lock()
	s.idle = append(s.idle, used)
	s.mu.Unlock()
	<-s.slots
}

func (s *session) next(seen uint64) *pb.RequestId {
	s.sequence++
	return &pb.RequestId{Client: s.client, Sequence: s.sequence, Seen: seen}
}
