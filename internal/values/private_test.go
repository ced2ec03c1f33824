package values_test

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"math/rand/v2"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/cockroachdb/apd/v3"
	shopspring "github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fanin-go/fanin/internal/values"
)

// copiesOf copies p in each place that a plan treats differently.
func copiesOf[T any](p *T) []*T {
	type inline struct{ Value T }
	return []*T{
		copyOf(p), copyOf([]*T{nil, p})[1], copyOf(map[int]*T{1: p})[1], copyOf[any](p).(*T),
		&copyOf(&inline{*p}).Value, new(copyOf[any](*p).(T)),
	}
}

func TestAPDNumbersKeepTheirSignAndDigits(t *testing.T) {
	huge, _ := new(apd.BigInt).SetString("-"+strings.Repeat("9", 60), 10)
	// This one is small, but stays on the heap.
	shrunk := new(apd.BigInt).Set(huge)
	shrunk.Rsh(shrunk, 190)
	for _, n := range []*apd.BigInt{apd.NewBigInt(-5), apd.NewBigInt(0), apd.NewBigInt(5), huge, shrunk} {
		want := n.String()
		for i, got := range append(copiesOf(n), throughRedis(t, must(values.NewCodec[*apd.BigInt]()), n)) {
			if got.String() != want || !values.Equal(got, n) {
				t.Errorf("copy %d of %s is %s", i, want, got)
			}
			if got.Add(got, apd.NewBigInt(1)); n.String() != want || values.Equal(got, n) {
				t.Fatalf("after an edit of copy %d, %s is %s", i, want, n)
			}
		}
	}
	carried(t, apd.New(-150, -2))
}

func TestMessagesAreCopiedByProtobuf(t *testing.T) {
	build := func() *descriptorpb.FeatureSet {
		m := &descriptorpb.FeatureSet{EnumType: descriptorpb.FeatureSet_OPEN.Enum()}
		proto.SetExtension(m, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: new(true)})
		m.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, 0x01})
		return m
	}
	original := build()
	for i, got := range copiesOf(original) {
		if !proto.Equal(got, original) || !values.Equal(got, original) {
			t.Fatalf("copy %d is %v", i, got)
		}
		proto.Merge(got, original)
		*got.EnumType = descriptorpb.FeatureSet_CLOSED
		got.ProtoReflect().GetUnknown()[2] = 9
		proto.GetExtension(got, gofeaturespb.E_Go).(*gofeaturespb.GoFeatures).Reset()
		if !proto.Equal(original, build()) || values.Equal(got, original) {
			t.Fatalf("after an edit of copy %d, the original is %v", i, original)
		}
	}
	type embedding struct {
		*descriptorpb.FeatureSet
		Note string
	}
	if got := copyOf[any](&embedding{original, "kept"}).(*embedding); got.Note != "kept" || !proto.Equal(got.FeatureSet, original) {
		t.Errorf("got %+v", *got)
	}
}

func TestAMessageCostsOnlyItsData(t *testing.T) {
	used, plan := wrapperspb.String("a"), must(values.NewPlan[proto.Message]())
	must(proto.Marshal(used))
	if !values.Equal(used, wrapperspb.String("a")) {
		t.Error("marshaling made a message differ")
	}
	if size := values.Size[proto.Message]()(used); size > 200 {
		t.Errorf("weighed at %d bytes", size)
	}
	if n := fewestAllocations(func() { must(plan.Copy(used)) }); n > 20 {
		t.Errorf("a copy takes %v allocations", n)
	}
}

// The race detector is the judge: protobuf writes to a message that it reads.
func TestAMessageIsCopiedWhileItIsEncoded(t *testing.T) {
	plan, codec := must(values.NewPlan[*structpb.Value]()), must(values.NewCodec[*structpb.Value]())
	message := must(structpb.NewValue(map[string]any{"list": []any{1.5, "two"}}))
	var wg sync.WaitGroup
	wg.Go(func() { must(proto.Marshal(message)) })
	wg.Go(func() { must(codec.Marshal(message)) })
	wg.Go(func() { values.Size[any]()(message) })
	got := must(plan.Copy(message))
	if wg.Wait(); !proto.Equal(got, message) || !proto.Equal(throughRedis(t, codec, message), message) {
		t.Errorf("got %v", got)
	}
}

func keptApart[T any](t *testing.T, original *T, edit func(*T)) {
	t.Helper()
	want := fmt.Sprint(original)
	for i, got := range copiesOf(original) {
		if fmt.Sprint(got) != want || !values.Equal(got, original) {
			t.Errorf("copy %d of the %T %s is %v", i, original, want, got)
		}
		if edit(got); fmt.Sprint(original) != want {
			t.Errorf("an edit of copy %d changed the %T %s to %v", i, original, want, original)
		}
	}
}

func TestLibraryTypesAreKeptApart(t *testing.T) {
	keptApart(t, big.NewRat(-7, 3), func(r *big.Rat) { r.Add(r, r) })
	keptApart(t, big.NewFloat(-1.5), func(f *big.Float) { f.Mul(f, f) })
	keptApart(t, someURL(), func(u *url.URL) { *u.User = *url.User("other") })
	keptApart(t, bytes.NewBufferString("text"), func(b *bytes.Buffer) { clear(b.Bytes()) })
	keptApart(t, regexp.MustCompilePOSIX("a|ab"), func(r *regexp.Regexp) { must(0, r.UnmarshalText([]byte("c"))) })
	keptApart(t, new(shopspring.New(-150, -2)), func(d *shopspring.Decimal) {
		d.Coefficient().SetInt64(1)
		must(0, d.GobDecode(must(shopspring.New(7, 0).GobEncode())))
	})
	keptApart(t, new(shopspring.New(150, 0)), func(d *shopspring.Decimal) {
		d.BigInt().SetInt64(1)
		d.Rat().SetInt64(1)
		must(0, d.Scan("3"))
	})
}

func TestAMarshalerCopiesAPrivatePointerOrFails(t *testing.T) {
	original := graphql.OmittableOf(new("name"))
	if got := copyOf(original); got.Value() == original.Value() || *got.Value() != "name" {
		t.Errorf("got %+v from %+v", got, original)
	}
	wantRefusal(t, copyError(graphql.OmittableOf(&account{"name", "secret"})), "loses part of the value")
	wantRefusal(t, copyError(graphql.OmittableOf(&explosive{})), "panicked")
}

type explosive struct{ N int }

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

// quota tells its states apart by an address.
type quota struct{ limit *int }

var unlimited = new(int)

func (q quota) MarshalText() ([]byte, error) { return fmt.Append(nil, q.limit == unlimited), nil }

func (q *quota) UnmarshalText(text []byte) error {
	if q.limit = new(int); string(text) == "true" {
		q.limit = unlimited
	}
	return nil
}

func TestTheProgramsOwnPrivateFieldsAreCopied(t *testing.T) {
	type model struct {
		mu          sync.Mutex
		once        sync.Once
		views       atomic.Int64
		tags        []string
		owner       *user
		extra       any
		free, fixed quota
	}
	original := &model{tags: []string{"a"}, owner: someUser(1), extra: map[string]any{}, free: quota{unlimited}, fixed: quota{new(3)}}
	original.views.Store(4)
	original.once.Do(func() {})
	original.mu.Lock()
	defer original.mu.Unlock()
	got := copyOf(original)
	if !values.Equal(got, original) || got.free.limit != unlimited || *got.fixed.limit != 3 || !got.mu.TryLock() {
		t.Errorf("got %+v", got)
	}
	got.tags[0], got.owner.ID, got.extra.(map[string]any)["new"], *got.fixed.limit = "b", 2, true, 4
	if original.tags[0] != "a" || original.owner.ID != 1 || len(original.extra.(map[string]any)) > 0 || *original.fixed.limit != 3 {
		t.Errorf("the original is now %+v", original)
	}
}

func copyError[V any](v V) error {
	_, err := must(values.NewPlan[V]()).Copy(v)
	return err
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

type event struct{ First, Payload any }

func refusedEverywhere[T any](t *testing.T, v T) {
	t.Helper()
	_, err := values.NewPlan[struct{ Field T }]()
	wantRefusal(t, err, "value.Field")
	wantRefusal(t, copyError(event{1, []any{v}}), fmt.Sprintf("event.Payload.([]interface {})[].(%T)", v))
}

func TestWhatHasNoKnownCopyIsRefused(t *testing.T) {
	queue, builder, pointer, value, entries := list.New(), &strings.Builder{}, &atomic.Pointer[int]{}, &atomic.Value{}, &sync.Map{}
	builder.WriteString("text")
	pointer.Store(new(1))
	value.Store(1)
	entries.Store(1, 1)
	refusedEverywhere(t, queue)
	refusedEverywhere(t, builder)
	refusedEverywhere(t, pointer)
	refusedEverywhere(t, value)
	refusedEverywhere(t, entries)
	refusedEverywhere(t, os.Stdin)
	refusedEverywhere(t, rand.New(rand.NewPCG(1, 2)))
	dynamic := dynamicpb.NewMessage(wrapperspb.Bool(true).ProtoReflect().Descriptor())
	proto.Merge(dynamic, wrapperspb.Bool(true))
	refusedEverywhere(t, dynamic)
	refusedEverywhere(t, make(chan int))
	refusedEverywhere(t, func() {})

	type handle struct{ mu sync.Mutex }
	wantRefusal(t, copyError[any](&handle{mu: sync.Mutex{}}), "may be in use")
	editable := &fs.PathError{Err: fs.ErrNotExist}
	for _, err := range []error{editable, fmt.Errorf("opening: %w", editable), errors.Join(fs.ErrClosed, editable), &counted{}} {
		wantRefusal(t, copyError(err), "an error that its holder can change")
	}
	if err := copyError[any](struct{ Unset func() }{}); err != nil {
		t.Error(err)
	}
}

type counted struct{ retries int }

func (*counted) Error() string { return "failed" }
func (c *counted) Retry()      { c.retries++ }

func TestEqualAndSizeStayOutOfSharedState(t *testing.T) {
	one, other := must(time.LoadLocation("Europe/Paris")), must(time.LoadLocation("Europe/Paris"))
	if !values.Equal(one, other) || values.Equal(time.FixedZone("", 60), time.FixedZone("", 120)) {
		t.Error("locations are compared wrongly")
	}
	descriptor := wrapperspb.Bool(true).ProtoReflect().Descriptor()
	for _, v := range []any{reflect.TypeFor[row](), t.Context(), dynamicpb.NewMessageType(descriptor), descriptor, descriptor.Fields(), gofeaturespb.E_Go} {
		if size := values.Size[any]()(v); size > 16 {
			t.Errorf("a %T is weighed at %d bytes", v, size)
		}
	}
}
