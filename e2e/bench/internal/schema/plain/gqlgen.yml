schema: [schema.graphqls]
exec:
  filename: plain/generated.go
  package: plain
model:
  filename: plain/models_gen.go
  package: plain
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
