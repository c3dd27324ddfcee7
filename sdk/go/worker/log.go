package worker

import (
	"context"
	"log/slog"
	"time"
)

const (
	// Further records are dropped.
	logBacklog   = 1024
	maxFlushWait = time.Second
)

// logQueue writes records on a goroutine of its own, so that a full pipe delays no heartbeat.
type logQueue chan func()

func (q logQueue) run(ctx context.Context) {
	for {
		select {
		case write := <-q:
			write()
		case <-ctx.Done():
			if len(q) == 0 {
				return
			}
		}
	}
}

// flush waits briefly for the records that are queued, which a process that is about to exit would lose.
func (q logQueue) flush() {
	written, late := make(chan struct{}), time.After(maxFlushWait)
	select {
	case q <- func() { close(written) }:
	case <-late:
		return
	}
	select {
	case <-written:
	case <-late:
	}
}

type queuedHandler struct {
	slog.Handler
	queue logQueue
}

func (h queuedHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	select {
	case h.queue <- func() { _ = h.Handler.Handle(context.WithoutCancel(ctx), record) }:
	default:
	}
	return nil
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.Handler.WithGroup(name), h.queue}
}
