package servers

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Redis is a private redis-server or valkey-server. It saves only when told to.
type Redis struct {
	*process
	Addr string
}

// StartRedis starts redis-server, or else valkey-server, with extra arguments.
func StartRedis(args ...string) (*Redis, error) {
	return startRedis([]string{"redis-server", "valkey-server"}, args)
}

// StartValkey starts valkey-server with extra arguments.
func StartValkey(args ...string) (*Redis, error) {
	return startRedis([]string{"valkey-server"}, args)
}

func startRedis(programs, args []string) (*Redis, error) {
	program, err := find(programs...)
	if err != nil {
		return nil, err
	}
	p, err := newProcess(false, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	p.program, p.ready = program, func() error { return ping(p.addr()) }
	// A Sentinel needs a file that it can rewrite.
	config := filepath.Join(p.dir, "redis.conf")
	if err := p.launch(func() error {
		p.args = append([]string{config, "--bind", "127.0.0.1", "--port", p.port}, args...)
		return os.WriteFile(config, []byte("save \"\"\n"), 0o600)
	}); err != nil {
		return nil, err
	}
	return &Redis{process: p, Addr: p.addr()}, nil
}

// Program returns the name of the server's program.
func (r *Redis) Program() string { return filepath.Base(r.program) }

func ping(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("PING\r\n")) // the read reports a failure
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && strings.HasPrefix(reply, "-LOADING") {
		return fmt.Errorf("not ready: %s", reply)
	}
	return err
}
