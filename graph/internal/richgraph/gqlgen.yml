schema: [schema.graphqls]
exec:
  filename: generated.go
model:
  filename: models_gen.go
omit_complexity: true
skip_mod_tidy: true
skip_validation: true
autobind: [github.com/fanin-go/fanin/graph/internal/richgraph]
models:
  Bag:
    model: map[string]interface{}
