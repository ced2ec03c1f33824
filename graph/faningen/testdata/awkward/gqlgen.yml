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
