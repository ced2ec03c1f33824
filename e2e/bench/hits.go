package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/middleware"
)

// hotKeys is how many users the hits cycle through.
const hotKeys = 1024

func hot(turn int) int64 { return int64(turn%hotKeys) + 1 }

// hit checks a result by its id, since comparing rows would cost more than a hit.
func hit(id int64, user *schema.User, err error) error {
	if err == nil && (user == nil || user.ID != id) {
		return fmt.Errorf("%w: got %v for user %d", errWrongAnswer, user, id)
	}
	return err
}

func memoHits(r *rig) ([]measure.Contender, error) {
	type loaderKey struct{}
	v7 := approach{name: "dataloader v7", role: measure.Reference, library: viaDataloader, wait: time.Millisecond}
	return mapped([]approach{fanin, usual, v7}, func(a approach) measure.Contender {
		return r.contender(a, setUp{}, func(s *stack) (measure.Runner, error) {
			ctx, done := s.request()
			r.stopOnClose(done)
			users := bind(s, r.users()).open(ctx)
			_, err := users.LoadAll(ctx, sequence(0, hotKeys))
			if s.perRequest() {
				ctx = context.WithValue(ctx, loaderKey{}, &loaderSet{users: users})
			}
			find := s.perRequest()
			return measure.Tight(func(turn int) error {
				l := users
				if find {
					l = ctx.Value(loaderKey{}).(*loaderSet).users
				}
				user, err := l.Load(ctx, hot(turn))
				return hit(hot(turn), user, err)
			}), err
		})
	}), nil
}

func processHits(r *rig) ([]measure.Contender, error) {
	start := func(s *stack) (measure.Runner, error) {
		users := bind(s, r.users())
		ctx, done := s.request()
		defer done()
		_, err := users.open(ctx).LoadAll(ctx, sequence(0, hotKeys))
		return measure.Tight(func(turn int) error {
			ctx, done := s.request()
			defer done()
			user, err := users.open(ctx).Load(ctx, hot(turn))
			return hit(hot(turn), user, err)
		}), err
	}
	bare := otter.Must(&otter.Options[int64, *schema.User]{MaximumSize: 10 * hotKeys})
	for _, user := range r.data.users[1:][:hotKeys] {
		bare.Set(user.ID, user)
	}
	local := setUp{caching: processOnly}
	return []measure.Contender{
		r.contender(fanin, local, start),
		r.contender(approach{name: "fanin, reading the log in Redis", role: measure.Reference}, setUp{caching: warm}, start),
		r.contender(approach{name: "dataloadgen 1µs", role: measure.Reference, library: viaDataloadgen, wait: time.Microsecond}, local, start),
		r.contender(approach{name: "no loader", role: measure.Reference, library: viaKeys}, local, start),
		reference("otter alone", measure.Tight(func(turn int) error {
			user, _ := bare.GetIfPresent(hot(turn))
			return hit(hot(turn), user, nil)
		})),
	}, nil
}

func idleRequests(declared int) func(*rig) ([]measure.Contender, error) {
	return func(r *rig) ([]measure.Contender, error) {
		return mapped([]approach{fanin, usual}, func(a approach) measure.Contender {
			return r.contender(a, setUp{}, func(s *stack) (measure.Runner, error) {
				users := r.users()
				bindings := mapped(sequence(0, int64(declared)), func(i int64) binding[int64, *schema.User] {
					users.name = "user" + decimal(i)
					return bind(s, users)
				})
				wrap := withValue(loaderSetKey{}, func(r *http.Request) (opened []loader[int64, *schema.User]) {
					return mapped(bindings, func(b binding[int64, *schema.User]) loader[int64, *schema.User] { return b.open(r.Context()) })
				})
				if s.isFanin() {
					wrap = middleware.Scope(s.group)
				}
				handler := wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
				response, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
				return measure.Tight(func(int) error { handler.ServeHTTP(response, request); return nil }), nil
			})
		}), nil
	}
}

// redisReads compares a fenced batch with plain reads of JSON.
func redisReads(r *rig) ([]measure.Contender, error) {
	ctx, users, ids := context.Background(), r.users(), sequence(0, 10*fanOut)
	const token = "0123456789abcdef"
	valueKey := func(id int64) string { return "user:" + decimal(id) }
	tokenKey := func(id int64) string { return "token:" + decimal(id) }
	encoded, pipe := map[int64]string{}, r.redis.Pipeline()
	for _, id := range ids {
		value, _ := json.Marshal(users.memory(id))
		encoded[id] = string(value)
		pipe.Set(ctx, valueKey(id), value, redisTTL)
		pipe.Set(ctx, tokenKey(id), token, redisTTL)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}

	decode := func(reply any) (user *schema.User) {
		text, _ := reply.(string)
		_ = json.Unmarshal([]byte(text), &user) // nil is a wrong answer
		return user
	}
	fenced := perKey[int64, *schema.User](func(ctx context.Context, id int64) (*schema.User, error) {
		replies, err := r.redis.MGet(ctx, valueKey(id), tokenKey(id)).Result()
		if err != nil || replies[1] != token {
			return nil, cmp.Or(err, errWrongAnswer)
		}
		return decode(replies[0]), nil
	})
	pick := picker(ids)
	timed := func(read func([]int64) error) measure.Runner {
		return measure.Timed(1, func(turn int) error { return read(pick(turn)) })
	}
	return []measure.Contender{
		r.contender(fanin, setUp{caching: redisOnly}, func(s *stack) (measure.Runner, error) {
			look := inRequest(s, users, together)
			return timed(look), look(ids)
		}),
		reference(mgetAndJSON, timed(func(ids []int64) error {
			replies, err := r.redis.MGet(ctx, mapped(ids, valueKey)...).Result()
			return sameRows(ids, mapped(replies, decode), users.memory, err)
		})),
		reference("MGET alone", timed(func(ids []int64) error {
			replies, err := r.redis.MGet(ctx, mapped(ids, valueKey)...).Result()
			for i, reply := range replies {
				if reply != encoded[ids[i]] {
					return errWrongAnswer
				}
			}
			return err
		})),
		reference("a fenced read per key", timed(func(ids []int64) error {
			rows, err := fenced.LoadAll(ctx, ids)
			return sameRows(ids, rows, users.memory, err)
		})),
	}, nil
}
