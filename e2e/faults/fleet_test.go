package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// build is the program that instances run, and the variables that each gets.
type build struct {
	program string
	env     [instances][]string
}

// fleet is three instances at work.
type fleet struct {
	// severed marks an instance whose link stays cut for the whole of a fault, so that it gets no hits.
	severed [instances]bool

	t *testing.T
	// ctx ends with the first thing that goes wrong as its cause. Every wait then
	// returns at once.
	ctx    context.Context
	fail   context.CancelCauseFunc
	random *rand.Rand
	ledger *ledger

	// recovered waits until the instances are ready for the next fault.
	recovered func()
	faults    []fault
	postgres  *servers.Postgres
	processes [instances]*exec.Cmd
	build     build
	role      role

	// A [topology] has none of these.
	standby *servers.Postgres
	redis   *servers.Redis
	admin   *redis.Client
	proxies [instances]*servers.Proxy
}

// startFleet puts each instance behind its own proxy to one Redis, and gives them a replica.
func startFleet(t *testing.T, b build) *fleet {
	f := newFleet(t, b)
	f.faults, f.recovered, f.redis = slices.Concat(faults, replicaFaults), f.awaitHits, servertest.Redis(t)
	f.standby = servertest.Standby(t, f.postgres)
	f.role.Redis, f.role.Standby = f.redis.Addr, f.standby.URL
	f.admin = redis.NewClient(&redis.Options{Addr: f.redis.Addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { f.admin.Close() })
	for i := range instances {
		f.proxies[i] = servertest.Proxy(t, f.redis.Addr)
		r := f.role
		r.Index, r.Redis = i, f.proxies[i].Addr
		f.launch(r)
	}
	f.awaitHits()
	return f
}

// newFleet makes the database and the ledger.
func newFleet(t *testing.T, b build) *fleet {
	f := &fleet{t: t, build: b, random: rand.New(rand.NewPCG(*seed, 1<<32)), postgres: servertest.OwnPostgres(t)}
	f.ctx, f.fail = context.WithCancelCause(t.Context())
	f.role = role{Seed: *seed, Pause: 2 * time.Millisecond, Scopes: 32, Ledger: filepath.Join(t.TempDir(), "ledger"), Postgres: f.postgres.URL}
	ledger, unmap, err := openLedger(f.role.Ledger)
	must(t, err)
	t.Cleanup(unmap)
	f.ledger = ledger

	box, err := newOutbox()
	must(t, err)
	f.withPostgres(f.postgres, func(conn *pgx.Conn) error {
		var sql strings.Builder
		for t := range tables {
			fmt.Fprintf(&sql, `create table %v (tenant int, id int, version int8, primary key (id, tenant));
				insert into %[1]v select tenant, id, 1 from generate_series(0, %d) tenant, generate_series(0, %d) id;`, t, tenants-1, ids-1)
		}
		_, err := conn.Exec(f.ctx, sql.String()+"delete from products where tenant > 0;"+box.SQL())
		return err
	})
	for t := range tables {
		for tenant := range tenants {
			for id := range ids {
				bounds := ledger.at(address{t, tenant, id})
				bounds.raiseFloor(bounds.ceiling.Add(1))
			}
		}
	}
	return f
}

// launch starts an instance. Whatever it prints fails the run.
func (f *fleet) launch(r role) {
	var output *bufio.Scanner
	f.processes[r.Index], output = f.spawn(r)
	go func() {
		for output.Scan() {
			f.fail(fmt.Errorf("instance %d: %s", r.Index, output.Text()))
		}
		f.fail(fmt.Errorf("instance %d has ended", r.Index))
	}()
}

// spawn starts a process that ends with the test, however the test ends.
func (f *fleet) spawn(r role) (*exec.Cmd, *bufio.Scanner) {
	text, err := json.Marshal(r)
	must(f.t, err)
	cmd := exec.Command(f.build.program)
	cmd.Env = append(append(os.Environ(), roleVariable+"="+string(text), "GORACE=halt_on_error=1"), f.build.env[r.Index]...)
	cmd.Stderr = os.Stderr
	_, err = cmd.StdinPipe()
	must(f.t, err)
	output, err := cmd.StdoutPipe()
	must(f.t, err)
	must(f.t, cmd.Start())
	f.t.Cleanup(func() { kill(cmd) })
	return cmd, bufio.NewScanner(output)
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have ended
	_ = cmd.Wait()
}

func (f *fleet) check(err error) {
	if err != nil {
		f.fail(err)
	}
}

func (f *fleet) withPostgres(server *servers.Postgres, fn func(*pgx.Conn) error) {
	conn, err := pgx.Connect(f.ctx, server.URL)
	if err == nil {
		err = errors.Join(fn(conn), conn.Close(f.ctx))
	}
	f.check(err)
}

// until repeats step until it reports true.
func (f *fleet) until(what string, step func() bool) {
	f.t.Helper()
	servertest.Eventually(f.t, what, func() bool { return f.ctx.Err() != nil || step() })
}

// awaitHits waits until every instance is served by both shared layers again, so
// that the next fault has something to break.
func (f *fleet) awaitHits() {
	for i := range instances {
		if f.severed[i] {
			continue
		}
		f.awaitMore([]int{i}, 300, processHits)
		f.awaitMore([]int{i}, 300, redisHits)
	}
}

// awaitMore waits until, on each of the instances, each counter has grown by n.
func (f *fleet) awaitMore(instances []int, n int64, of ...counter) {
	var before [len(f.ledger.counts)][counters]int64
	for _, i := range instances {
		for _, c := range of {
			before[i][c] = f.ledger.counts[i][c].Load()
		}
	}
	for _, i := range instances {
		for _, c := range of {
			f.until(fmt.Sprintf("instance %d has %d more %v", i, n, c), func() bool { return f.ledger.counts[i][c].Load() >= before[i][c]+n })
		}
	}
}

// drainOutbox raises the floor of every order to its version in a snapshot in
// which the outbox is empty, and returns how many floors rose.
func (f *fleet) drainOutbox() (raised int) {
	f.withPostgres(f.postgres, func(conn *pgx.Conn) (err error) {
		f.until("the outbox drains", func() bool {
			a, version, drained := address{table: orders}, int64(0), false
			rows, _ := conn.Query(f.ctx, "select tenant, id, version from orders where not exists (select from shop_outbox.fanin_outbox)")
			_, err = pgx.ForEachRow(rows, []any{&a.tenant, &a.id, &version}, func() error {
				if drained = true; f.ledger.at(a).floor.Load() < version {
					f.ledger.at(a).raiseFloor(version)
					raised++
				}
				return nil
			})
			return drained || err != nil
		})
		return err
	})
	return raised
}

// infoNumber reads one field of INFO.
func infoNumber(ctx context.Context, client *redis.Client, section, field string) (float64, error) {
	info, err := client.Info(ctx, section).Result()
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(info, "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return strconv.ParseFloat(value, 64)
}
