package statedir

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
)

// Far more than a record takes.
const maxRecordBytes = 16 << 10

var errNoRecord = errors.New("no earlier process is on record")

// lockID says which lock was held. A lock belongs to an inode in one running kernel, and not to a path.
type lockID struct {
	BootID string `json:"boot_id"`
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	// It tells a new file from a deleted one whose inode number it got. Not every file system has it.
	Created birthTime `json:"created,omitzero"`
}

type birthTime struct {
	Seconds int64  `json:"secs_since_epoch"`
	Nanos   uint32 `json:"nanos_since_epoch"`
}

// record is the file's first line. The Rust library writes the same, so a node can change its language.
type record struct {
	Lock    lockID  `json:"lock"`
	Node    string  `json:"node"`
	Service string  `json:"service"`
	Holders holders `json:"holders"`
}

// lockFile is never unlocked, which would take the lock from the children too. It ends with the last descriptor.
type lockFile struct {
	*os.File
	id            lockID
	node, service string
}

// read returns the processes that held this very lock. Call it only while holding the lock.
func (f *lockFile) read() (holders, error) {
	line, err := bufio.NewReader(io.NewSectionReader(f, 0, maxRecordBytes)).ReadBytes('\n')
	if err != nil && err != io.EOF {
		return nil, err
	}
	var r record
	switch {
	case len(line) == 0:
		return nil, errNoRecord
	case json.Unmarshal(line, &r) != nil:
		return nil, errors.New("the lock file's record is damaged")
	case r.Lock.BootID != f.id.BootID:
		return nil, errors.New("the record was written on another machine, or before this one last booted")
	case r.Lock != f.id:
		return nil, errors.New("the record was written to another file, so the directory is a copy or was mounted anew")
	case r.Node != f.node || r.Service != f.service:
		return nil, errors.New("the record is of another node or service")
	case len(r.Holders) == 0:
		return nil, errNoRecord
	}
	return r.Holders, nil
}

// write edits the file in place, since a new file would be another lock. It needs no sync: a record counts only on
// this boot.
func (f *lockFile) write(h holders) error {
	line, err := json.Marshal(record{f.id, f.node, f.service, append(holders{}, h...)})
	if err != nil {
		return err
	}
	n, err := f.WriteAt(append(line, '\n'), 0)
	if err != nil {
		return err
	}
	return f.Truncate(int64(n))
}
