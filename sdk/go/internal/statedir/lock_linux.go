package statedir

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Above the descriptors that scripts redirect, which would close it.
const lowestDescriptor = 100

// identifyAndShare identifies a file's lock, and returns the file under a descriptor that every child inherits, so
// that children hold the lock too.
func identifyAndShare(file *os.File) (*os.File, lockID, error) {
	fd := int(file.Fd())
	var system unix.Statfs_t
	var stat unix.Stat_t
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err := errors.Join(err, unix.Fstatfs(fd, &system), unix.Fstat(fd, &stat)); err != nil {
		return nil, lockID{}, fmt.Errorf("the lock cannot be checked: %w", err)
	}
	if kind := uint32(system.Type); !isLocal(kind) {
		return nil, lockID{}, fmt.Errorf("the directory is on a file system that may be shared between machines (type %#x)", kind)
	}
	id := lockID{BootID: strings.TrimSpace(string(bootID)), Device: uint64(stat.Dev), Inode: stat.Ino}
	var more unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &more) == nil && more.Mask&unix.STATX_BTIME != 0 {
		id.Created = birthTime{more.Btime.Sec, more.Btime.Nsec}
	}
	// Unlike the descriptors that Go opens, this one stays open across an exec.
	shared, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, lowestDescriptor)
	if err != nil {
		return nil, lockID{}, fmt.Errorf("the lock cannot be passed to children: %w", err)
	}
	return os.NewFile(uintptr(shared), file.Name()), id, nil
}

// isLocal accepts the file systems whose locks the kernel itself keeps. A server can drop the lock of a process that
// is only cut off.
func isLocal(kind uint32) bool {
	const zfs = 0x2fc12fc1
	switch kind {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, zfs, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// tryLock is false while another process holds the lock, however long that one has been frozen.
func (f *lockFile) tryLock() bool {
	return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}
