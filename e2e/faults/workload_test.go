package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

// work starts an instance's readers and its writer. Scopes arrive at random, and
// go on arriving while others wait.
func (in *instance) work(ctx context.Context, r role) {
	repeat := func(worker int, pause time.Duration, step func(*rand.Rand)) {
		random := rand.New(rand.NewPCG(r.Seed, uint64(r.Index<<8|worker)))
		for {
			step(random)
			time.Sleep(time.Duration(random.Int64N(int64(pause))))
		}
	}
	var open errgroup.Group
	open.SetLimit(r.Scopes)
	for worker := range 2 {
		go repeat(worker, r.Pause, func(random *rand.Rand) {
			own := rand.New(rand.NewPCG(random.Uint64(), 0))
			open.Go(func() error { in.read(ctx, own); return nil })
		})
	}
	go repeat(2, 10*r.Pause, func(random *rand.Rand) { in.write(ctx, random) })
}

func (in *instance) pickTenant(random *rand.Rand) int {
	if in.ledger.crowded.Load() {
		return 0
	}
	return random.IntN(tenants)
}

func (in *instance) pick(random *rand.Rand, v view, tenant int) address {
	if v.table == products {
		tenant = 0
	}
	if in.ledger.crowded.Load() {
		v.ids = min(v.ids, 4)
	}
	return address{v.table, tenant, random.IntN(v.ids)}
}

// inFashion is the one composed loader that a crowd favours for a while, so that
// many loads meet in its flights.
func (in *instance) inFashion() []view {
	turn := in.firstFashion + int(time.Since(in.began)/(250*time.Millisecond))
	return in.composed[turn%len(in.composed):][:1]
}

// read is one scope. It prints each broken promise for the test to find.
func (in *instance) read(ctx context.Context, random *rand.Rand) {
	type load struct {
		view
		rows   []address
		keys   []int
		floors []int64
	}
	tenant := in.pickTenant(random)
	var loads [2]load
	for i := range loads {
		l := &loads[i]
		views, most := in.views, 32
		if in.ledger.crowded.Load() && random.IntN(2) == 0 {
			views, most = in.inFashion(), 8
		} else if random.IntN(3) == 0 {
			views, most = in.composed, 8
		}
		l.view = views[random.IntN(len(views))]
		for range 1 + random.IntN(most) {
			a := in.pick(random, l.view, tenant)
			l.rows, l.keys, l.floors = append(l.rows, a), append(l.keys, a.id), append(l.floors, in.ledger.at(a).floor.Load())
		}
	}

	ctx, done := reqscope.Open(withTenant(ctx, tenant))
	defer done()
	in.counts[scopes].Add(1)
	for _, l := range loads {
		check := func(i int, got *row, err error) {
			in.counts[reads].Add(1)
			if errors.Is(err, loaders.ErrNotFound) {
				in.counts[absentReads].Add(1)
			} else if errors.Is(err, errOutage) {
				in.counts[excusedReads].Add(1)
			}
			if broken := judge(l.rows[i], l.floors[i], in.ledger.at(l.rows[i]).ceiling.Load(), got, err); broken != nil {
				fmt.Printf("%v (loader %q)\n", broken, l.Name())
			}
		}
		got, err := l.Load(ctx, l.keys[0])
		check(0, got, err)
		rows, errs := l.LoadMany(ctx, l.keys[1:])
		if errs == nil {
			errs = make([]error, len(rows))
		}
		for i := range rows {
			check(1+i, rows[i], errs[i])
		}
	}
}

// write changes one row several times running, so that a write meets the loads
// that the one before it has caused.
func (in *instance) write(ctx context.Context, random *rand.Rand) {
	a := in.pick(random, in.views[random.IntN(int(orders))], in.pickTenant(random))
	if random.IntN(20) == 0 {
		a = in.pick(random, in.views[orders], in.pickTenant(random))
	}
	for range 1 + random.IntN(3) {
		how, invalidate := entityWrites, func(ctx context.Context) error { return in.views[a.table].Invalidate(ctx, a.id) }
		switch n := random.IntN(100); {
		case n == 0:
			how, invalidate = kindWrites, in.views[a.table].InvalidateKind
		case n <= 2 && a.table != products:
			how, invalidate = partitionWrites, func(ctx context.Context) error { return in.group.InvalidatePartition(ctx, strconv.Itoa(a.tenant)) }
		}

		in.counts[writesBegun].Add(1)
		version := in.ledger.at(a).ceiling.Add(1)
		var err error
		if random.IntN(4) == 0 {
			err = pg.InTx(ctx, in.pool, func(ctx context.Context, tx pgx.Tx) error {
				return errors.Join(invalidate(ctx), in.update(ctx, tx, a, version))
			})
		} else {
			err = errors.Join(in.update(ctx, in.pool, a, version), invalidate(ctx))
		}
		if err != nil {
			in.counts[failedWrites].Add(1)
			return
		}
		in.ledger.at(a).raiseFloor(version)
		in.counts[how].Add(1)
	}
}

func (in *instance) update(ctx context.Context, db pg.Conn, a address, version int64) error {
	sql := "update " + a.table.String() + " set version = greatest(version, $1) where tenant = $2 and id = $3"
	if in.ledger.lazyCommits.Load() {
		sql += " returning set_config('synchronous_commit', 'off', true)"
	}
	_, err := db.Exec(ctx, sql, version, a.tenant, a.id)
	return err
}

// committed is what a writer prints between its commit and its invalidation.
const committed = "committed"

// commitAndStall changes a tenant's orders, and waits there to be killed.
func (in *instance) commitAndStall(ctx context.Context, random *rand.Rand) error {
	tenant := random.IntN(tenants)
	var changed []int
	for range 8 {
		a := in.pick(random, in.views[orders], tenant)
		if err := in.update(ctx, in.pool, a, in.ledger.at(a).ceiling.Add(1)); err != nil {
			return err
		}
		changed = append(changed, a.id)
	}
	fmt.Println(committed)
	return errors.Join(awaitEndOfInput(), in.views[orders].Invalidate(ctx, changed...))
}
