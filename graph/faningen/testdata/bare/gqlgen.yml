schema: [schema/*.graphql] # outside the exec package, and so not embedded
skip_validation: true
skip_mod_tidy: true
exec: {filename: level/generated.go, package: level}
model: {filename: level/text/models.go, package: text}
