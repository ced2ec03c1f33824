// Package drive generates HTTP load from a child process, so that the load
// shares no Go scheduler with the server.
package drive

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// childVariable marks a process as the load generator.
const childVariable = "FANIN_BENCH_DRIVER"

// Job is one burst of requests. Each client sends its next request when it has
// read the answer to its last.
type Job struct {
	Addr    string
	Clients int
	// Rate, if set, opens the loop: that many requests fall due each second, however
	// slow the answers are, and a latency starts when its request was due.
	Rate int
	// The job takes the requests from Start to End in turn, skipping Skip. It stops
	// after Time, or with no Time when it has sent each once.
	Start, End, Skip int
	Time             time.Duration
}

// Outcome lists every request of a job.
type Outcome struct {
	Elapsed   time.Duration
	Requests  []int
	Latencies []time.Duration
	// Hashes has the xxhash of each answer's body.
	Hashes []uint64
	Err    string
}

type message struct {
	Requests [][]byte // nil after the first message
	Job      Job
}

// Driver is the parent's end of a load generator.
type Driver struct {
	child   *exec.Cmd
	input   io.Closer
	encoder *gob.Encoder
	decoder *gob.Decoder
	unsent  [][]byte
}

// Start runs this program again as a generator of the given raw HTTP/1.1
// requests. The program must call [Child] first thing.
func Start(requests [][]byte) (*Driver, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	child := exec.Command(self)
	// One thread is enough, and leaves the other cores to the servers.
	child.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=1")
	child.Stderr = os.Stderr
	input, inErr := child.StdinPipe()
	output, outErr := child.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := child.Start(); err != nil {
		return nil, err
	}
	return &Driver{child, input, gob.NewEncoder(input), gob.NewDecoder(output), requests}, nil
}

// Run runs a job and waits for its outcome.
func (d *Driver) Run(job Job) (Outcome, error) {
	var outcome Outcome
	err := d.encoder.Encode(message{d.unsent, job})
	d.unsent = nil
	if err == nil {
		err = d.decoder.Decode(&outcome)
	}
	if err == nil && outcome.Err != "" {
		err = errors.New(outcome.Err)
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("load generator: %w", err)
	}
	return outcome, nil
}

// Close ends the child.
func (d *Driver) Close() error {
	return errors.Join(d.input.Close(), d.child.Wait())
}

// Child returns at once in the parent. In a process made by [Start] it runs
// jobs until the parent has gone, and exits.
func Child() {
	if os.Getenv(childVariable) == "" {
		return
	}
	decoder, encoder := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	var requests [][]byte
	for {
		var next message
		if decoder.Decode(&next) != nil {
			os.Exit(0)
		}
		if next.Requests != nil {
			requests = next.Requests
		}
		outcome, err := next.Job.run(requests)
		if err != nil {
			outcome = Outcome{Err: err.Error()}
		}
		if encoder.Encode(outcome) != nil {
			os.Exit(1)
		}
	}
}
