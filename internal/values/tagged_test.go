package values_test

import (
	"bytes"
	"errors"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fanin-go/fanin/internal/values"
)

func TestAnAnyKeepsItsType(t *testing.T) {
	codec := must(values.NewCodec[event]())
	for _, content := range []any{
		nil, 1, int16(1), float32(1), 1.0, "1", []byte("1"), []byte(nil), []any(nil), map[string]any(nil), (*user)(nil),
		someUser(1), time.Unix(1, 2), []any{int32(1), map[string]any{"a": event{First: uint8(2)}}},
	} {
		want := event{Payload: content}
		if got := throughRedis(t, codec, want); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
}

// Releases that know no tags share these entries' fingerprints.
func TestADocumentIsPinned(t *testing.T) {
	codec := must(values.NewCodec[[]any]())
	if got := must(codec.Marshal([]any{true, "a", map[string]any{}})); !bytes.Equal(got, []byte("\x93\xc3\xa1a\x80")) {
		t.Errorf("got %q", got)
	}
	data := must(codec.Marshal([]any{1}))
	if data[1] != 0xc1 {
		t.Errorf("%q has no byte that MessagePack refuses", data)
	}
	data[3]++
	if _, err := codec.Unmarshal(data); !errors.Is(err, values.ErrUnknownType) {
		t.Errorf("got %v", err)
	}
}

func TestARefusalNamesTheFieldAndQuotesNothing(t *testing.T) {
	extended := &descriptorpb.FeatureSet{}
	proto.SetExtension(extended, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{})
	twin := func() any { type local int; return local(1) }
	type local int
	if err := marshalError(event{First: twin()}); err != nil {
		t.Fatal(err)
	}
	for want, content := range map[string]any{
		"event.Payload.(values_test.account) does not come back whole":  account{"secret", "secret"},
		"event.Payload.(struct { C chan int }).C is a chan":             struct{ C chan int }{},
		"event.Payload.(*fs.PathError) is an error":                     &fs.PathError{Path: "secret"},
		"event.Payload.(*descriptorpb.FeatureSet) holds a protobuf ext": extended,
		"event.Payload.(values_test.local) has the name and shape":      local(1),
	} {
		if got := values.Reason(marshalError(event{1, content})); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMessagesAreEncodedByProtobuf(t *testing.T) {
	type mixed struct {
		File  *descriptorpb.FileDescriptorProto
		Times []*timestamppb.Timestamp
		Boxed any
	}
	want := mixed{
		File:  &descriptorpb.FileDescriptorProto{Name: new(""), Options: &descriptorpb.FileOptions{}},
		Times: []*timestamppb.Timestamp{nil, {}, {Seconds: 1}},
		Boxed: must(structpb.NewValue([]any{nil, 1.5})),
	}
	want.File.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 0x01})
	got := throughRedis(t, must(values.NewCodec[mixed]()), want)
	if !values.Equal(got, want) || !proto.Equal(got.File, want.File) || got.Times[0] != nil || got.Times[1] == nil {
		t.Errorf("got %v, want %v", got, want)
	}
}
