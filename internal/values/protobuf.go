package values

import (
	"errors"
	"reflect"
	"strings"
)

// Protobuf's runtime is called by reflection, through the table of functions in
// its package protoiface, so that a program without it does not compile it.
const protobufModule = "google.golang.org/protobuf/"

func isMessageState(t reflect.Type) bool {
	return t.Name() == "MessageState" && t.PkgPath() == protobufModule+"internal/impl"
}

// isDescriptor matches protobuf's immutable descriptions of types.
func isDescriptor(t reflect.Type) bool {
	switch t.PkgPath() {
	case protobufModule + "reflect/protoreflect":
		return strings.HasSuffix(t.Name(), "Descriptor") || strings.HasSuffix(t.Name(), "Type")
	case protobufModule + "internal/impl":
		return t.Name() == "MessageInfo" || t.Name() == "ExtensionInfo"
	default:
		return t.PkgPath() == protobufModule+"internal/filedesc"
	}
}

// isMessage matches a generated message, but not a struct that embeds one.
func isMessage(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 0 || !isMessageState(t.Field(0).Type) {
		return false
	}
	_, ok := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return ok
}

// messageFunc returns one of the table's functions for a t, or nil in a build
// without the table. It takes its input's fields by name, with a *t for a message.
func messageFunc(t reflect.Type, name string, fields ...string) func(...reflect.Value) []reflect.Value {
	method, _ := reflect.PointerTo(t).MethodByName("ProtoReflect")
	message := func(pointer reflect.Value) reflect.Value { return method.Func.Call([]reflect.Value{pointer})[0] }
	table := message(reflect.New(t)).MethodByName("ProtoMethods").Call(nil)[0]
	if table.IsNil() || table.Elem().FieldByName(name).IsNil() {
		return nil
	}
	function := table.Elem().FieldByName(name)
	return func(values ...reflect.Value) []reflect.Value {
		input := reflect.New(function.Type().In(0)).Elem()
		for i, value := range values {
			if value.Kind() == reflect.Pointer {
				value = message(value)
			}
			input.FieldByName(fields[i]).Set(value)
		}
		return function.Call([]reflect.Value{input})
	}
}

var errExtension = errors.New("no registry of extensions is at hand")

// messageMarshaler does what proto.Marshal and proto.Unmarshal do.
func messageMarshaler(t reflect.Type) marshaler {
	write, read := messageFunc(t, "Marshal", "Message"), messageFunc(t, "Unmarshal", "Message", "Buf", "Depth")
	return marshaler{
		name: "protobuf",
		marshal: func(pointer any) ([]byte, error) {
			if write == nil || read == nil {
				return nil, errors.New("this build of protobuf offers none")
			}
			output := write(reflect.ValueOf(pointer))
			err, _ := reflect.TypeAssert[error](output[1])
			return output[0].FieldByName("Buf").Bytes(), err
		},
		unmarshal: func(pointer any, data []byte) (err error) {
			defer func() {
				if recover() != nil { // the input's Resolver is nil, and only an extension calls it
					err = errExtension
				}
			}()
			err, _ = reflect.TypeAssert[error](read(reflect.ValueOf(pointer), reflect.ValueOf(data), reflect.ValueOf(maxDepth))[1])
			return err
		},
	}
}

// messageCloner does what proto.Clone does.
func messageCloner(t reflect.Type) cloneFunc {
	merge := messageFunc(t, "Merge", "Destination", "Source")
	return func(pointer reflect.Value) (reflect.Value, error) {
		clone := reflect.New(t)
		if merge == nil || merge(clone, pointer)[0].FieldByName("Flags").IsZero() {
			return clone, errors.New("this build of protobuf offers no merge")
		}
		return clone, nil
	}
}

// equalMessages does what proto.Equal does, to two addressable messages.
func equalMessages(a, b reflect.Value) bool {
	equal := messageFunc(a.Type(), "Equal", "MessageA", "MessageB")
	return equal != nil && equal(a.Addr(), b.Addr())[0].FieldByName("Equal").Bool()
}
