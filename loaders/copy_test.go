package loaders_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/apd/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fanin-go/fanin/loaders"
)

func constantSource[V any](value V) loaders.Source[int, V] {
	return loaders.Func(func(context.Context, []int) (map[int]V, error) { return map[int]V{1: value}, nil })
}

func TestScopesGetRightCopiesOfOtherPackagesTypes(t *testing.T) {
	type ledger struct {
		Balance *apd.BigInt
		Note    proto.Message
	}
	note := wrapperspb.String("kept")
	wantEqual(t, "encoded size", proto.Size(note), 6) // which sets its private state
	loader := loaders.New(openGroup(t, loaders.Config{}), "ledger", constantSource(ledger{apd.NewBigInt(-5), note}), processOnly)
	for range 3 {
		got, err := loader.Load(newScope(t), 1)
		wantIs(t, err, nil)
		wantEqual(t, "balance", got.Balance.String(), "-5")
		wantEqual(t, "an equal note", proto.Equal(got.Note, wrapperspb.String("kept")), true)
		got.Balance.SetInt64(1)
		proto.Merge(got.Note, wrapperspb.String("edited"))
	}
}

type draft struct{ Body fmt.Stringer }

func draftOf(text string) draft {
	body := &strings.Builder{}
	body.WriteString(text)
	return draft{body}
}

type draftCodec struct{}

func (draftCodec) Marshal(d draft) ([]byte, error)      { return []byte(d.Body.String()), nil }
func (draftCodec) Unmarshal(data []byte) (draft, error) { return draftOf(string(data)), nil }

func TestAValueWithNoKnownCopyNamesItsWaysOut(t *testing.T) {
	group, original := openGroup(t, loaders.Config{}), draftOf("text")
	coded, immutable := constantSource(original), processOnly
	coded.Codec, immutable.Immutable = draftCodec{}, true
	refusing := loaders.New(group, "refusing", constantSource(original), processOnly)
	recoding := loaders.New(group, "recoding", coded, processOnly)
	sharing := loaders.New(group, "sharing", constantSource(original), immutable)
	for range 2 { // a miss, then a hit
		_, err := refusing.Load(newScope(t), 1)
		for _, part := range []string{"refusing", "draft.Body.(*strings.Builder)", "Options.Immutable", "Source.Codec"} {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("got %v, want it to name %s", err, part)
			}
		}
		if got, err := recoding.Load(newScope(t), 1); err != nil || got == original || got.Body.String() != "text" {
			t.Errorf("with a codec: got %v, %v", got, err)
		}
		if got, err := sharing.Load(newScope(t), 1); err != nil || got != original {
			t.Errorf("when immutable: got %v, %v", got, err)
		}
	}
}

func TestATypeWithNoKnownCopyIsRefusedAtDeclaration(t *testing.T) {
	type page struct{ Body *strings.Builder }
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "page.Body.addr") || !strings.Contains(got, "Source.Codec") {
			t.Errorf("got the panic %s", got)
		}
	}()
	loaders.New(openGroup(t, loaders.Config{}), "page", constantSource(page{}), processOnly)
}
