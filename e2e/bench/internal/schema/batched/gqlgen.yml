schema: [schema.graphqls]
exec:
  filename: batched/generated.go
  package: batched
model:
  filename: batched/models_gen.go
  package: batched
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
    fields:
      org: {resolver: true, batch: true}
      pinned: {resolver: true, batch: true}
  Post:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.Post
    fields:
      author: {resolver: true, batch: true}
      comments: {resolver: true, batch: true}
  Comment:
    model: github.com/fanin-go/fanin/e2e/bench/internal/schema.Comment
    fields:
      author: {resolver: true, batch: true}
