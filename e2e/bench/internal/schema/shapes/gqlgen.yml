schema: [shapes/schema.graphqls]
exec:
  filename: shapes/generated.go
  package: shapes
federation:
  filename: shapes/federation.go
  package: shapes
  version: 2
model:
  filename: shapes/models_gen.go
  package: shapes
omit_complexity: true
omit_root_models: true
skip_mod_tidy: true
skip_validation: true
models:
  UUID:
    model: github.com/99designs/gqlgen/graphql.UUID
  Item:
    fields:
      owner: {resolver: true}
      slept: {resolver: true}
      computed: {resolver: true}
  Guarded:
    fields:
      parent: {resolver: true}
