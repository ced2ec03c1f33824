schema: ["*.graphql"]
skip_validation: true
skip_mod_tidy: true
exec: {filename: generated.go, package: awkward}
model: {filename: models_gen.go, package: awkward}
autobind:
  - github.com/fanin-go/fanin/graph/scratch/awkward
  - github.com/fanin-go/fanin/graph/scratch/awkward/value
models:
  ID: {model: [github.com/99designs/gqlgen/graphql.ID, github.com/99designs/gqlgen/graphql.IntID]}
  Loose: {model: "map[string]interface{}"}
  Serial: {model: github.com/99designs/gqlgen/graphql.Int}
  Int8: {model: github.com/99designs/gqlgen/graphql.Int8}
  Int16: {model: github.com/99designs/gqlgen/graphql.Int16}
  Int32: {model: github.com/99designs/gqlgen/graphql.Int32}
  Int64: {model: github.com/99designs/gqlgen/graphql.Int64}
  Uint: {model: github.com/99designs/gqlgen/graphql.Uint}
  Uint8: {model: github.com/99designs/gqlgen/graphql.Uint8}
  Uint16: {model: github.com/99designs/gqlgen/graphql.Uint16}
  Uint32: {model: github.com/99designs/gqlgen/graphql.Uint32}
  Uint64: {model: github.com/99designs/gqlgen/graphql.Uint64}
  UintID: {model: github.com/99designs/gqlgen/graphql.UintID}
  UUID: {model: github.com/99designs/gqlgen/graphql.UUID}
  Date: {model: github.com/99designs/gqlgen/graphql.Date}
  Duration: {model: github.com/99designs/gqlgen/graphql.Duration}
  Shelf:
    fields:
      open: {fieldName: Open}
      full: {fieldName: Full}
      top: {fieldName: Top}
      bottom: {fieldName: Bottom}
      shout: {fieldName: Shout}
      title: {resolver: false}
      secret: {resolver: true}
  Made:
    fields:
      twin: {resolver: true, batch: true}
