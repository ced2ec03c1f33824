schema: [schema.graphqls]
exec:
  filename: generated.go
model:
  filename: models_gen.go
autobind: [github.com/fanin-go/fanin/example-server/data]
omit_root_models: true
skip_mod_tidy: true
skip_validation: true
models:
  ID:
    model: github.com/fanin-go/fanin/example-server/api/scalar.ID
