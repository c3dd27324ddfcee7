//go:build !linux

package statedir

import (
	"errors"
	"os"
)

func identifyAndShare(*os.File) (*os.File, lockID, error) {
	return nil, lockID{}, errors.New("the lock can be checked only on Linux")
}

func (*lockFile) tryLock() bool { return false }
