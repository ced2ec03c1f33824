schema: [schema.graphqls]
exec:
  filename: generated.go
  worker_limit: 10
federation:
  filename: federation.go
  version: 2
model:
  filename: models_gen.go
omit_complexity: true
skip_mod_tidy: true
skip_validation: true
models:
  User:
    model: github.com/fanin-go/fanin/graph/internal/testgraph.User
  Post:
    model: github.com/fanin-go/fanin/graph/internal/testgraph.Post
