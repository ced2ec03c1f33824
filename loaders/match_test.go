package loaders_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/fanin-go/fanin/loaders"
)

func TestOneRequestsMisspellingsDoNotFailAnother(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := loaders.New(openGroup(t, loaders.Config{}), "code", loaders.Func(func(_ context.Context, codes []string) (map[string]int, error) {
			found := map[string]int{}
			for _, code := range codes {
				if strings.TrimRight(code, " ") == "abc" {
					found["abc"] = 1
				}
			}
			return found, nil
		}), loaders.Options{Share: loaders.Public})
		var padded []string
		for n := range 50 {
			padded = append(padded, "abc"+strings.Repeat(" ", n))
		}
		l.LoadManyThunk(newScope(t), padded)
		_, err := l.Load(newScope(t), "a-b-c")
		wantIs(t, err, loaders.ErrNotFound)
	})
}

func TestAnErrorUnderAnotherSpellingIsNotAnAbsence(t *testing.T) {
	l := loaders.New(openGroup(t, loaders.Config{}), "code", loaders.Func(func(context.Context, []string) (map[string]int, error) {
		return nil, loaders.KeyErrors[string]{"abc": errBroken} // as pg.One reports two rows
	}), loaders.Options{})
	if _, err := l.Load(newScope(t), "ABC"); !strings.Contains(fmt.Sprint(err), "set Options.Spelling") {
		t.Fatalf("got the error %v", err)
	}
}

func TestEachCallOfAFetchCountsAsAStatement(t *testing.T) {
	group := openGroup(t, loaders.Config{})
	l := loaders.New(group, "code", loaders.Func(func(context.Context, []string) (map[string]int, error) {
		return map[string]int{"abc": 1}, nil
	}), loaders.Options{})
	l.LoadMany(newScope(t), []string{"ABC", "Abc"})
	stats := group.Stats().Loaders[0]
	wantEqual(t, "batches and statements", []uint64{stats.Batches, stats.Statements}, []uint64{1, 3})
}
