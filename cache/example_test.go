package cache_test

import (
	"encoding/json"
	"fmt"

	"github.com/fanin-go/fanin/cache"
)

// jsonCodec suits a type that the default codec refuses.
type jsonCodec[V any] struct{}

func (jsonCodec[V]) Marshal(value V) ([]byte, error) { return json.Marshal(value) }

func (jsonCodec[V]) Unmarshal(data []byte) (value V, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}

// A codec goes in the Codec field of a loader's source.
func ExampleCodec() {
	var codec cache.Codec[[]string] = jsonCodec[[]string]{}
	data, _ := codec.Marshal([]string{"read", "write"})
	fmt.Println(codec.Unmarshal(data))
	// Output: [read write] <nil>
}
