// Package match gives the rows of a fetch to their keys.
package match

import (
	"fmt"
	"reflect"
)

// One returns each key's row, and calls fail for a key that has several. key gives
// the canonical key of the row at an index.
func One[K comparable, Row any](rows []Row, key func(int) K, fail func(K, error)) map[K]Row {
	values := make(map[K]Row, len(rows))
	for i, row := range rows {
		k, before := key(i), len(values)
		if values[k] = row; len(values) == before {
			fail(k, fmt.Errorf("fanin: the source returned several rows of %v for one key; make the key unique, or use Many", reflect.TypeFor[Row]()))
		}
	}
	return values
}

// Many returns each key's rows in their order, for a batch of so many keys. No list
// shares memory with rows, or one cached list would keep them all alive.
func Many[K comparable, Row any](rows []Row, key func(int) K, keys int) map[K][]Row {
	values := make(map[K][]Row, min(keys, len(rows)))
	// A key's rows mostly come together, and then cost one allocation.
	for start, end := 0, 0; start < len(rows); start = end {
		k := key(start)
		for end++; end < len(rows) && key(end) == k; {
			end++
		}
		values[k] = append(values[k], rows[start:end]...)
	}
	return values
}
