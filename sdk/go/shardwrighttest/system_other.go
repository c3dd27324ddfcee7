//go:build unix && !linux

package shardwrighttest

import (
	"net"
	"syscall"
)

func endWithParent() *syscall.SysProcAttr { return nil }

// reservePort only finds a free port, since these systems would refuse a server on one that is bound.
func reservePort() (address string, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	return listener.Addr().String(), func() {}, listener.Close()
}
