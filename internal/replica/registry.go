package replica

import (
	"runtime"
	"sync"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Sources that name the same pools share what is known of them.
var (
	primaries registry[*pgxpool.Pool, primary]
	standbys  registry[[2]*pgxpool.Pool, standby]
)

// registry has one value for each key, for as long as something else holds it.
type registry[K comparable, V any] struct {
	mu     sync.Mutex // guards values
	values map[K]weak.Pointer[V]
}

func (r *registry[K, V]) get(key K, create func() *V) *V {
	r.mu.Lock()
	defer r.mu.Unlock()
	value := r.values[key].Value()
	if value == nil {
		if value = create(); r.values == nil {
			r.values = map[K]weak.Pointer[V]{}
		}
		r.values[key] = weak.Make(value)
		runtime.AddCleanup(value, r.drop, key)
	}
	return value
}

func (r *registry[K, V]) drop(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.values[key].Value() == nil {
		delete(r.values, key)
	}
}
