//go:build unix

package shardwrighttest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
)

type process struct {
	*os.Process
	// It ends when the process has.
	running context.Context
}

func startProcess(command []string, logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = isolatedEnv(), log, log, endWithParent()
	running, exited := context.WithCancel(context.Background())
	started := make(chan error)
	go func() {
		defer exited()
		// To Linux the parent is the thread, so that must outlast the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &process{cmd.Process, running}, nil
}

func (p *process) kill() {
	// It fails only if the process has already ended.
	_ = p.Kill()
	<-p.running.Done()
}

// testOutput drops what a handler's late call logs, since writing to a test that has ended panics.
type testOutput struct {
	mu sync.Mutex
	to io.Writer
}

func (o *testOutput) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(text)
}

func (o *testOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to = io.Discard
}
