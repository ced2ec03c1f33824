package main

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/loaders/pg"
)

const selectAccounts = "select id, org_id, email, token from fanin_example.accounts"

type account struct {
	ID, OrgID int64
	Email     string
	Token     uuid.UUID
}

type membership struct{ OrgID, ID int64 }

// untunedKeyWorkloads vary the keys, without GraphQL.
func untunedKeyWorkloads() []workload {
	var all []workload
	add := func(name, title string, c conditions, contenders func(*rig) ([]measure.Contender, error)) {
		all = append(all, workload{"untuned/" + name, title, measure.Latency, []measure.Target{measure.Faster(1, measure.Usual)}, c, contenders})
	}
	for _, mode := range []struct {
		name    string
		caching caching
	}{{"uncached", uncached}, {"warm", warm}} {
		title := "200 goroutines look up one row each, " + mode.name + ", by a "
		add("keys-string/"+mode.name, title+"string", conditions{}, keyed(mode.caching, " where email = any($1)",
			func(a *account) string { return a.Email }, func(email string) string { return email }))
		add("keys-uuid/"+mode.name, title+"UUID", conditions{}, keyed(mode.caching, " where token = any($1)",
			func(a *account) uuid.UUID { return a.Token }, uuid.UUID.String))
		add("keys-struct/"+mode.name, title+"struct", conditions{}, keyed(mode.caching, " join unnest($1::int8[], $2::int8[]) k(org_id, id) using (org_id, id)",
			func(a *account) membership { return membership{a.OrgID, a.ID} }, func(m membership) string { return decimal(m.OrgID) + ":" + decimal(m.ID) }))
	}
	add("load-many", "One call for 100,000 users", conditions{}, loadMany)
	add("cluster/redis", "200 keys from a Redis Cluster with three primaries, and no process layer", conditions{cluster: true}, clusterReads)
	return all
}

// againstUsual times fanin and usual on keys that pick gives. With a cache,
// each loads warmKeys first.
func againstUsual[K, Row comparable](r *rig, layers caching, t table[K, *Row], warmKeys []K, pick func(int) []K,
	look func(context.Context, loader[K, *Row], []K) ([]*Row, error),
) []measure.Contender {
	return mapped([]approach{fanin, usual}, func(a approach) measure.Contender {
		return r.contender(a, setUp{caching: layers}, func(s *stack) (runner measure.Runner, err error) {
			request := inRequest(s, t, look)
			if layers != uncached {
				err = request(warmKeys)
			}
			return measure.Timed(1, func(turn int) error { return request(pick(turn)) }), err
		})
	})
}

func keyed[K comparable](layers caching, clause string, key func(*account) K, text func(K) string) func(*rig) ([]measure.Contender, error) {
	return func(r *rig) ([]measure.Contender, error) {
		accounts, err := readAll[account](r.ctx, r.pool, selectAccounts)
		if err != nil {
			return nil, fmt.Errorf("reading accounts: %w", err)
		}
		if accounts = accounts[1:]; layers != uncached {
			accounts = accounts[:10*fanOut]
		}
		byKey := make(map[K]*account, len(accounts))
		for _, a := range accounts {
			byKey[key(a)] = a
		}
		t := table[K, *account]{
			name: "account", source: pg.One(r.pool, selectAccounts+clause, key),
			memory: func(k K) *account { return byKey[k] }, text: text,
		}
		keys := mapped(accounts, key)
		return againstUsual(r, layers, t, keys, picker(keys), concurrently), nil
	}
}

func loadMany(r *rig) ([]measure.Contender, error) {
	ids := sequence(0, int64(len(r.data.users)-1))
	return againstUsual(r, uncached, r.users(), nil, func(int) []int64 { return ids }, together), nil
}

func clusterReads(r *rig) ([]measure.Contender, error) {
	ids := sequence(0, 10*fanOut)
	return againstUsual(r, redisOnly, r.users(), ids, picker(ids), together), nil
}
