package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/fanin-go/fanin/loaders"
)

func TestByArgsGivesEachSetOfArgumentsItsParents(t *testing.T) {
	type key = loaders.Key[int, int]
	var calls []string
	products := loaders.New(openGroup(t, loaders.Config{}), "product", loaders.ByArgs(func(_ context.Context, ids []int, times int) (map[int]int, error) {
		if calls = append(calls, fmt.Sprint(ids, times)); times < 0 || slices.Contains(ids, 13) {
			return nil, fmt.Errorf("refused %v", ids)
		}
		found := map[int]int{}
		for _, id := range ids {
			found[id] = id * times
		}
		delete(found, 7)
		return found, nil
	}), loaders.Options{Share: loaders.Public})

	values, errs := products.LoadMany(newScope(t), []key{{ID: 1, Args: 2}, {ID: 1, Args: 3}, {ID: 7, Args: 2}})
	wantEqual(t, "the results", fmt.Sprint(values, errs, calls), "[2 3 0] [] [[1 7] 2 [1] 3]")

	values, errs = products.LoadMany(newScope(t), []key{{ID: 13, Args: 2}, {ID: 2, Args: 2}, {ID: 2, Args: -1}})
	wantEqual(t, "the results beside bad keys", fmt.Sprint(values, errs), "[0 4 0] [refused [13] <nil> refused [2]]")

	many := []key{{ID: 1, Args: 5}}
	for id := range 900 {
		many = append(many, key{ID: id, Args: -1})
	}
	calls = nil
	values, errs = products.LoadMany(newScope(t), many)
	if values[0] != 5 || errs[0] != nil || slices.Contains(errs[1:], nil) || len(calls) > 80 {
		t.Errorf("got %v, %v after %d calls", values[0], errs[0], len(calls))
	}
}

func TestFoundDropsOnlyWhatIsNotFound(t *testing.T) {
	found, err := loaders.Found([]int{1, 0, 3}, []error{nil, loaders.ErrNotFound, nil})
	wantEqual(t, "the list", fmt.Sprint(found, err), "[1 3] <nil>")
	_, err = loaders.Found([]int{0, 0}, []error{loaders.ErrNotFound, errors.ErrUnsupported})
	wantIs(t, err, errors.ErrUnsupported)
}
