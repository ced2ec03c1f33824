package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/reqscope"
)

func TestRowsGoToTheirKeys(t *testing.T) {
	type pet struct{ Owner, Name string }
	fetch := func(context.Context, []string) ([]pet, error) {
		return []pet{{"bob", "Rex"}, {"Ada", "Tom"}, {"BOB", "Kit"}}, loaders.KeyErrors[string]{"eve": loaders.ErrBadKey}
	}
	owner := func(p pet) string { return p.Owner }
	group, folding := loadertest.NewGroup(t, loaders.Config{}), loaders.Options{Spelling: loaders.FoldCase}
	ctx, done := reqscope.Open(t.Context())
	defer done()
	keys := []string{"ada", "bob", "cy", "eve"}

	one, errs := loaders.New(group, "one", loaders.One(fetch, owner), folding).LoadMany(ctx, keys)
	if fmt.Sprint(one) != "[{Ada Tom} { } { } { }]" || errs[0] != nil || !strings.Contains(fmt.Sprint(errs[1]), "several rows") ||
		!errors.Is(errs[2], loaders.ErrNotFound) || !errors.Is(errs[3], loaders.ErrBadKey) {
		t.Errorf("One gave %v, %v", one, errs)
	}
	many, errs := loaders.New(group, "many", loaders.Many(fetch, owner), folding).LoadMany(ctx, keys)
	if fmt.Sprint(many) != "[[{Ada Tom}] [{bob Rex} {BOB Kit}] [] []]" || many[2] == nil ||
		errors.Join(errs[:3]...) != nil || !errors.Is(errs[3], loaders.ErrBadKey) {
		t.Errorf("Many gave %v, %v", many, errs)
	}
	if loaders.One(fetch, nil).Check(folding) == nil {
		t.Error("a nil key function was accepted")
	}
}
