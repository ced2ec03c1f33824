// Package swap is what package loadertest tells the loaders under test.
package swap

import (
	"errors"
	"sync"
)

// Key is the context key of the function that returns a loader's map, or nil once
// its test has ended.
type Key[Loader any] struct{ Loader *Loader }

// ErrNoDatabase is matched by the error of a source's Check, if all that the
// source lacks is its database.
var ErrNoDatabase = errors.New("a test may leave it out in a loadertest.NewGroup")

// Groups has, as keys, the groups of running tests. They accept such a source.
var Groups sync.Map
