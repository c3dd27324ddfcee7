// Package statedir proves that a node's earlier processes are gone, by the argument in docs/leases.md.
package statedir

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"shardwright.example/shardwright/internal/pb"
)

const (
	// How often a lock that is held is tried again. Waiting in the kernel could not be cancelled.
	retryEvery = 20 * time.Millisecond
	noProof    = "no proof that the node's last process is gone, so any lease that it has must run out"
)

// Dir is one process's use of a node's lock.
type Dir struct {
	log     *slog.Logger
	file    *lockFile
	locked  bool
	holders holders
	// It holds the newest welcome that has yet to be recorded.
	welcomes chan *pb.Welcome
}

// Open takes the lock if it is free. It returns nil where a lock would prove nothing, and an error only for a
// directory that cannot be used at all.
func Open(path, node, service string, log *slog.Logger) (*Dir, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(path, node+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("its lock file is not a regular file")
	}
	d := &Dir{log: log.With("dir", path), welcomes: make(chan *pb.Welcome, 1)}
	shared, id, err := identifyAndShare(file)
	if err != nil {
		d.log.Warn(noProof, "cause", err)
		return nil, nil
	}
	d.file = &lockFile{shared, id, node, service}
	if !d.lock() {
		d.log.Warn(noProof, "cause", "an earlier process, or one that it started, still holds the lock")
	}
	return d, nil
}

func (d *Dir) lock() bool {
	if d.locked = d.file.tryLock(); !d.locked {
		return false
	}
	var err error
	switch d.holders, err = d.file.read(); err {
	case nil:
		d.log.Info("the node's last process here is gone, so its lease can end at once")
	case errNoRecord:
		d.log.Info(noProof, "cause", err)
	default:
		d.log.Warn(noProof, "cause", err)
	}
	return true
}

// Predecessors returns the processes that Open proved to be gone. Call it before Keep.
func (d *Dir) Predecessors() []*pb.Predecessor { return d.holders.predecessors() }

// Welcomed notes a welcome that the node has accepted. It never waits, and is for one goroutine.
func (d *Dir) Welcomed(welcome *pb.Welcome) {
	select {
	case <-d.welcomes:
	default:
	}
	d.welcomes <- welcome
}

// Keep records this process as the lock's holder, and closes the file when ctx ends. Nothing of the node may act after
// that. If the lock was held at Open, it calls prove once it has it.
func (d *Dir) Keep(ctx context.Context, incarnation uint64, prove func([]*pb.Predecessor)) {
	defer d.file.Close()
	for !d.locked {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryEvery):
			if d.lock() {
				prove(d.Predecessors())
			}
		}
	}
	proved, present := d.Predecessors(), holder{Incarnation: incarnation}
	for {
		d.holders = d.holders.with(present)
		if err := d.file.write(d.holders); err != nil {
			d.log.Warn("cannot write the lock file, so a crash of this process will cost a lease", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case welcome := <-d.welcomes:
			if !present.Welcomed && len(proved) > 0 {
				d.warnIfIgnored(proved[0], welcome)
			}
			present = holder{welcome.ClusterId, welcome.Epoch, incarnation, true}
		}
	}
}

func (d *Dir) warnIfIgnored(last *pb.Predecessor, welcome *pb.Welcome) {
	if last.ClusterId != welcome.ClusterId || last.Epoch != welcome.Epoch {
		d.log.Warn(noProof, "cause", "the record is of another cluster, or from before a restore")
	} else if welcome.ClusterVersion == 0 {
		d.log.Warn(noProof, "cause", "a member of release 1 leads or relays, and ignores it")
	}
}
