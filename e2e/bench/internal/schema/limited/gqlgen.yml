schema: [schema.graphqls]
exec:
  filename: limited/generated.go
  package: limited
  worker_limit: 8
model:
  filename: limited/models_gen.go
  package: limited
omit_complexity: true
omit_root_models: true
skip_mod_tidy: true
skip_validation: true
models:
  ID:
    model: github.com/99designs/gqlgen/graphql.Int64
  Int:
    model: github.com/99designs/gqlgen/graphql.Int64
  Org:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.Org
  User:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.User
  Post:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.Post
  Comment:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.Comment
