package rpc

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"shardwright.example/shardwright/internal/fault"
)

const rereadAfter = time.Second

// bearer adds the access token to each call.
type bearer struct {
	token atomic.Pointer[string]
	file  string

	reading sync.Mutex
	readAt  time.Time
}

// newBearer returns nil if there is no token.
func newBearer(token, file string) (*bearer, error) {
	b := &bearer{file: file, readAt: time.Now()}
	switch {
	case token != "" && file != "":
		return nil, fault.Invalid.New("give either Token or TokenFile, not both")
	case token != "":
		return b, b.set(token)
	case file != "":
		return b, b.read()
	}
	return nil, nil
}

func (b *bearer) set(token string) error {
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return fault.Invalid.New("an access token must be one word of printable ASCII, without its role")
	}
	b.token.Store(&token)
	return nil
}

func (b *bearer) read() error {
	text, err := readText(b.file)
	if err != nil {
		return err
	}
	if err := b.set(string(text)); err != nil {
		return fault.Invalid.New("%s: %v", b.file, err)
	}
	return nil
}

// GetRequestMetadata lets one call at a time read the file again, so that a slow disk holds up no other.
func (b *bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if b.file != "" && b.reading.TryLock() {
		if time.Since(b.readAt) >= rereadAfter {
			// The file can be empty for a moment while it is replaced. The last token serves until then.
			_ = b.read()
			b.readAt = time.Now()
		}
		b.reading.Unlock()
	}
	return map[string]string{"authorization": "Bearer " + *b.token.Load()}, nil
}

// RequireTransportSecurity is false because Dialer.Check decides that, and allows loopback.
func (*bearer) RequireTransportSecurity() bool { return false }
