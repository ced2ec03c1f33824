package main

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
)

const (
	// fanOut is the number of keys in one request.
	fanOut = 200

	handWritten = "one hand-written ANY"
	mgetAndJSON = "MGET and JSON"
)

// coreWorkloads use no GraphQL and no HTTP.
func coreWorkloads() []workload {
	targets := func(t ...measure.Target) []measure.Target { return t }
	return []workload{
		{name: "core/lookups", title: "200 goroutines look up one random user each", contenders: lookups(1),
			targets: targets(measure.TimeWithin(1.3, handWritten))},
		{name: "core/lookups-sustained", title: "Eight clients repeat those 200 look-ups", contenders: lookups(8), metric: measure.Throughput,
			targets: targets(measure.Faster(1, measure.Usual))},
		{name: "core/redis", title: "200 keys from Redis", contenders: redisReads,
			targets: targets(measure.Faster(1, mgetAndJSON))},
		{name: "core/memo-hit", title: "A memo hit. Peers find their loader in the context", contenders: memoHits, metric: measure.Cost,
			targets: targets(measure.Allocations(0), measure.Faster(1, measure.Usual))},
		{name: "core/process-hit", title: "A new scope and one process hit, on a single instance", contenders: processHits, metric: measure.Cost,
			targets: targets(measure.Faster(3, "dataloadgen 1µs over sturdyc"))},
		{name: "core/no-load-1", title: "A request that loads nothing, with 1 loader declared", contenders: idleRequests(1), metric: measure.Cost,
			targets: targets(measure.Allocations(3))},
		{name: "core/no-load-200", title: "A request that loads nothing, with 200 loaders declared", contenders: idleRequests(200), metric: measure.Cost,
			targets: targets(measure.Allocations(3))},
	}
}

// picker returns a function that gives fanOut distinct random keys for a turn.
func picker[K any](keys []K) func(turn int) []K {
	keys = slices.Clone(keys)
	rand.New(rand.NewPCG(3, 4)).Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return func(turn int) []K { return keys[turn*fanOut%(len(keys)-fanOut):][:fanOut] }
}

// inRequest looks keys up in a request of their own, and checks the rows.
func inRequest[K, Row comparable](s *stack, t table[K, *Row], look func(context.Context, loader[K, *Row], []K) ([]*Row, error)) func([]K) error {
	b := bind(s, t)
	return func(keys []K) error {
		ctx, done := s.request()
		defer done()
		rows, err := look(ctx, b.open(ctx), keys)
		return sameRows(keys, rows, t.memory, err)
	}
}

// together looks keys up with one call.
func together[K comparable, V any](ctx context.Context, l loader[K, V], keys []K) ([]V, error) {
	return l.LoadAll(ctx, keys)
}

// reference is a contender that uses no loader.
func reference(name string, runner measure.Runner) measure.Contender {
	return measure.Contender{Name: name, Role: measure.Reference, Start: func() (measure.Runner, error) { return runner, nil }}
}

func lookups(clients int) func(*rig) ([]measure.Contender, error) {
	return func(r *rig) ([]measure.Contender, error) {
		users, pick := r.users(), picker(sequence(0, int64(len(r.data.users)-1)))
		each := queryPerKey
		each.role = measure.Reference // measured whatever the trial says
		contenders := mapped(slices.Concat([]approach{fanin}, loaderPeers(), []approach{each}), func(a approach) measure.Contender {
			return r.contender(a, setUp{}, func(s *stack) (measure.Runner, error) {
				look := inRequest(s, users, concurrently)
				return measure.Timed(clients, func(turn int) error { return look(pick(turn)) }), nil
			})
		})
		byHand := func(read func([]int64) ([]*schema.User, error)) measure.Runner {
			return measure.Timed(clients, func(turn int) error {
				rows, err := read(pick(turn))
				return sameRows(pick(turn), rows, users.memory, err)
			})
		}
		return append(contenders, reference("pgx SendBatch", byHand(r.sendBatch)), reference(handWritten, byHand(r.selectAny))), nil
	}
}

func scanUser(row pgx.Row) (*schema.User, error) {
	var u schema.User
	return &u, row.Scan(&u.ID, &u.Name, &u.Email, &u.Plan, &u.OrgID)
}

func (r *rig) selectAny(ids []int64) ([]*schema.User, error) {
	rows, _ := r.pool.Query(context.Background(), selectUsers+" where id = any($1)", ids)
	defer rows.Close()
	found := make(map[int64]*schema.User, len(ids))
	for rows.Next() {
		user, err := scanUser(rows)
		if err != nil {
			return nil, err
		}
		found[user.ID] = user
	}
	return mapped(ids, func(id int64) *schema.User { return found[id] }), rows.Err()
}

func (r *rig) sendBatch(ids []int64) ([]*schema.User, error) {
	var batch pgx.Batch
	users := make([]*schema.User, len(ids))
	for i, id := range ids {
		batch.Queue(selectUsers+" where id = $1", id).QueryRow(func(row pgx.Row) (err error) {
			users[i], err = scanUser(row)
			return err
		})
	}
	return users, r.pool.SendBatch(context.Background(), &batch).Close()
}
