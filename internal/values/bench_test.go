package values_test

import (
	"encoding/json"
	"testing"

	"github.com/fanin-go/fanin/internal/values"
)

func BenchmarkRow(b *testing.B)     { benchmark(b, someUser(7)) }
func Benchmark200Rows(b *testing.B) { benchmark(b, someUsers(200)) }

func BenchmarkDocument(b *testing.B) {
	benchmark(b, map[string]any{"id": 7.5, "title": "a title", "tags": []any{"one", "two", map[string]any{"deep": true}}})
}

func benchmark[V any](b *testing.B, v V) {
	plan, codec, size := must(values.NewPlan[V]()), must(values.NewCodec[V]()), values.Size[V]()
	encoded, asJSON := must(codec.Marshal(v)), must(json.Marshal(v))
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				f()
			}
		})
	}
	run("Copy", func() { must(plan.Copy(v)) })
	run("Size", func() { size(v) })
	run("Marshal", func() { must(codec.Marshal(v)) })
	run("Unmarshal", func() { must(codec.Unmarshal(encoded)) })
	run("UnmarshalJSON", func() {
		var decoded V
		must(0, json.Unmarshal(asJSON, &decoded))
	})
}
