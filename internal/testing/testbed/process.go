package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a child whose output is captured. On Linux it dies with its parent.
type Process struct {
	cmd  *exec.Cmd
	log  lockedBuffer
	done chan struct{}
	err  error // of the exit; set before done closes
}

// StartProcess starts a program, found on PATH unless name is a path.
func StartProcess(name string, args ...string) (*Process, error) {
	return StartCommand(exec.Command(name, args...))
}

// StartCommand starts a command whose environment or directory the caller has set.
func StartCommand(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.log, &p.log
	// A race then fails the test that waits on the child, and not only a log nobody reads.
	cmd.Env = append(cmd.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.WaitDelay = time.Second
	dieWithParent(cmd)

	started := make(chan error)
	go func() {
		// The kernel's "parent" is the thread that forked, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Log returns everything the process has written to stdout and stderr.
func (p *Process) Log() string { return p.log.String() }

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process exits, and returns an error unless its status is 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends a signal, such as SIGSTOP or SIGHUP.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Stop sends SIGTERM and waits. It is an error if the process fails, or has to be killed.
func (p *Process) Stop() error {
	_ = p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
		return p.explain(p.err)
	case <-time.After(30 * time.Second):
		p.Kill()
		return p.explain(errors.New("still running 30 s after SIGTERM"))
	}
}

// WaitReady waits until the process answers 200 at http://addr/readyz, and fails at once if it exits.
func (p *Process) WaitReady(ctx context.Context, addr string) error {
	return p.waitFor(ctx, func(ctx context.Context) error {
		_, err := Get(ctx, "http://"+addr+"/readyz")
		return err
	})
}

func (p *Process) waitFor(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-p.done:
			cancel(fmt.Errorf("ended with %s", p.cmd.ProcessState))
		case <-ctx.Done():
		}
	}()
	return p.explain(Poll(ctx, startTimeout, check))
}

// LogTail returns the last lines of Log.
func (p *Process) LogTail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func (p *Process) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), err, p.LogTail(60))
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
