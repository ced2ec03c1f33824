// Package servers starts private Postgres, Redis and PgBouncer servers for the
// example, the tests and the benchmarks. They listen on loopback, take free
// ports, and end with this process, however it ends.
package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// ErrUnavailable means that a server's program cannot be had on this machine.
var ErrUnavailable = errors.New("not available")

// find returns the first of the programs that is on PATH or in a usual folder.
func find(names ...string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
		for _, folder := range []string{"/usr/sbin", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin"} {
			if paths, _ := filepath.Glob(filepath.Join(folder, name)); len(paths) > 0 {
				return slices.Max(paths), nil
			}
		}
	}
	return "", fmt.Errorf("%s is %w: install it", names[0], ErrUnavailable)
}

// process is a server that can be stopped, and started again on its port and data.
type process struct {
	dir, port string
	account   *syscall.Credential
	// quit ends the server and its children at once.
	quit    syscall.Signal
	program string
	args    []string
	ready   func() error

	cmd    *exec.Cmd
	exited chan struct{}
}

// newProcess makes a server's folder. An unprivileged server refuses to run as root.
func newProcess(unprivileged bool, quit syscall.Signal) (p *process, err error) {
	p = &process{quit: quit}
	if unprivileged {
		if p.account, err = account(); err != nil {
			return nil, err
		}
	}
	if p.dir, err = os.MkdirTemp("", "fanin-"); err != nil || p.account == nil {
		return p, err
	}
	return p, os.Chown(p.dir, int(p.account.Uid), int(p.account.Gid))
}

// account returns the user to run as in place of root, or nil.
func account() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	u, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.ParseInt(u.Uid, 10, 64)
	gid, _ := strconv.ParseInt(u.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}

func (p *process) addr() string { return net.JoinHostPort("127.0.0.1", p.port) }

func (p *process) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = p.dir
	// In a group of its own, the server outlives a Ctrl-C while its user drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.account}
	return cmd
}

// launch starts the server on a free port, and tries others if it was taken
// meanwhile. configure sets the arguments for p.port.
func (p *process) launch(configure func() error) (err error) {
	for range 5 {
		if p.port, err = freePort(); err != nil {
			break
		}
		if err = configure(); err != nil {
			break
		}
		if err = p.start(); err == nil {
			return nil
		}
	}
	p.Close()
	return err
}

// watchdog ends the server when its standard input closes, which the kernel
// sees to even after kill -9.
const watchdog = `read line; kill -CONT "$1"; kill -"$2" "$1"; sleep 1; rm -rf "$3"`

func (p *process) start() error {
	logPath := filepath.Join(p.dir, "output.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.command(p.program, p.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	watch := p.command("/bin/sh", "-c", watchdog, "watchdog", strconv.Itoa(cmd.Process.Pid), strconv.Itoa(int(p.quit)), p.dir)
	if _, err = watch.StdinPipe(); err == nil {
		err = watch.Start()
	}
	if err != nil {
		return errors.Join(err, cmd.Process.Signal(p.quit), cmd.Wait())
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // a signal is the usual way for it to end
		_ = watch.Process.Kill()
		_ = watch.Wait()
	}()
	if err := p.awaitReady(); err != nil {
		p.Kill()
		output, _ := os.ReadFile(logPath)
		return fmt.Errorf("%s did not start: %w\n%s", p.program, err, output)
	}
	return nil
}

func (p *process) awaitReady() error {
	for limit := time.Now().Add(time.Minute); ; {
		err := p.ready()
		if err == nil || time.Now().After(limit) {
			return err
		}
		select {
		case <-p.exited:
			return errors.New("it exited")
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// PID returns the server's process id.
func (p *process) PID() int { return p.cmd.Process.Pid }

// Freeze stops the server where it is: it accepts connections and never answers.
func (p *process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *process) signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // it fails only if the server has ended
}

// Kill ends the server as a crash would, and waits for that.
func (p *process) Kill() {
	if p.cmd != nil {
		p.signal(p.quit)
		p.Thaw()
		<-p.exited
	}
}

// Restart kills the server if it runs, and starts it on the same port and data.
func (p *process) Restart() error {
	p.Kill()
	return p.start()
}

// Close ends the server and removes its data.
func (p *process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.dir) // it is in the temporary folder
}
