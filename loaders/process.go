package loaders

import (
	"time"

	"github.com/fanin-go/fanin/internal/process"
	"github.com/fanin-go/fanin/internal/values"
)

// readProcess reads the process layer for a scope that has caught up.
func (l *Loader[K, V]) readProcess(partition string, key K, route route) (process.Item[V], bool) {
	item, ok := l.shelf.Get(partition, key, route.policy.processTTL)
	if ok {
		l.counters.processHits.Add(1)
		if route.shadow {
			l.shadow(partition, shadowJob[K, V]{key: key, served: item, from: fromProcess, policy: route.policy})
		}
	}
	return item, ok
}

// writeProcess stores a flight's item for at most life.
func (l *Loader[K, V]) writeProcess(partition string, f *flight[K, V], item process.Item[V], life time.Duration) {
	if !f.route.process || f.layers.noWrite {
		return
	}
	size := l.valueSize(item.Value)
	if size > values.MaxBytes {
		l.counters.oversized.Add(1)
		f.layers.noWrite = true
		return
	}
	p := f.route.policy
	ttl := min(jitter(p.ttl(p.processTTL, item.Found)), life)
	l.shelf.Set(partition, l.keys.Clone(f.key), item, size+l.keySize(f.key), ttl, f.layers.hold)
}
