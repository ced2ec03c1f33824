package drive

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
)

// patience bounds a job beyond its own time, so that a hung server ends it.
const patience = time.Minute

func (j Job) run(requests [][]byte) (Outcome, error) {
	clients := make([]*client, j.Clients)
	for i := range clients {
		conn, err := net.DialTimeout("tcp", j.Addr, patience)
		if err != nil {
			return Outcome{}, err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(j.Time + patience)); err != nil {
			return Outcome{}, err
		}
		clients[i] = &client{conn: conn, reader: bufio.NewReaderSize(conn, 32<<10), buffer: make([]byte, 8<<10)}
	}

	var (
		mu      sync.Mutex // guards outcome
		outcome Outcome
		taken   atomic.Int64
		group   errgroup.Group
	)
	began := time.Now()
	for _, c := range clients {
		group.Go(func() error {
			for {
				turn := int(taken.Add(1)) - 1
				if j.Time == 0 && turn >= j.End-j.Start {
					return nil
				}
				index, sent := j.Start+(j.Skip+turn)%(j.End-j.Start), time.Now()
				if j.Rate > 0 {
					due := time.Duration(turn) * time.Second / time.Duration(j.Rate)
					if j.Time > 0 && due >= j.Time {
						return nil
					}
					sent = began.Add(due)
					time.Sleep(time.Until(sent))
				}
				hash, err := c.exchange(requests[index])
				if err != nil {
					return err
				}
				latency := time.Since(sent)
				mu.Lock()
				outcome.Requests = append(outcome.Requests, index)
				outcome.Latencies = append(outcome.Latencies, latency)
				outcome.Hashes = append(outcome.Hashes, hash)
				mu.Unlock()
				if j.Rate == 0 && j.Time > 0 && time.Since(began) >= j.Time {
					return nil
				}
			}
		})
	}
	err := group.Wait()
	outcome.Elapsed = time.Since(began)
	return outcome, err
}

// client is one keep-alive connection. It reads only what a net/http server
// writes, which costs a fraction of what net/http's client does.
type client struct {
	conn   net.Conn
	reader *bufio.Reader
	buffer []byte
	digest xxhash.Digest
}

// exchange sends a request, and returns the hash of the answer's body.
func (c *client) exchange(request []byte) (uint64, error) {
	if _, err := c.conn.Write(request); err != nil {
		return 0, err
	}
	length, err := c.readHead()
	if err != nil {
		return 0, err
	}
	body := io.LimitReader(c.reader, length)
	if length < 0 {
		body = httputil.NewChunkedReader(c.reader)
	}
	c.digest.Reset()
	_, err = io.CopyBuffer(&c.digest, body, c.buffer)
	if err == nil && length < 0 {
		_, err = c.reader.Discard(len("\r\n"))
	}
	return c.digest.Sum64(), err
}

// readHead returns the body's length, or -1 if the body is chunked.
func (c *client) readHead() (length int64, err error) {
	line, err := c.reader.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return 0, fmt.Errorf("the server answered %s", bytes.TrimSpace(line))
	}
	for length = -1; err == nil && len(line) > len("\r\n"); {
		line, err = c.reader.ReadSlice('\n')
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok && err == nil {
			length, err = strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
		}
	}
	return length, err
}
