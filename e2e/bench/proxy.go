package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/fanin-go/fanin/internal/servers"
)

const (
	// proxyVariable makes a process the proxy for the address that it holds.
	proxyVariable = "FANIN_BENCH_PROXY"
	roundTrip     = time.Millisecond
)

// delay returns an address that reaches target one roundTrip later. The proxy is
// a child process, so that its goroutines do not make this one look busy.
func (r *rig) delay(target string) (addr string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	child := exec.Command(self)
	// A delay sleeps in the kernel, and must not keep another from starting.
	child.Env = append(os.Environ(), proxyVariable+"="+target, fmt.Sprint("GOMAXPROCS=", 2*poolSize))
	child.Stderr = os.Stderr
	input, inErr := child.StdinPipe()
	output, outErr := child.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return "", err
	}
	if err := child.Start(); err != nil {
		return "", err
	}
	r.onClose(func() error { return errors.Join(input.Close(), child.Wait()) })
	_, err = fmt.Fscanln(output, &addr)
	return addr, err
}

// proxyChild returns at once in the parent. In a process made by delay it
// serves until the parent has gone, and exits.
func proxyChild() {
	target := os.Getenv(proxyVariable)
	if target == "" {
		return
	}
	proxy, err := servers.StartProxy(target)
	if err != nil {
		log.Fatal(err)
	}
	proxy.SetDelay(roundTrip / 2)
	fmt.Println(proxy.Addr)
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
