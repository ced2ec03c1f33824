// Package graph stands for the package that gqlgen and faningen generate.
package graph

import (
	"github.com/99designs/gqlgen/graphql"
	"github.com/fanin-go/fanin/e2e/manual/testdata/model"
	"github.com/fanin-go/fanin/loaders"
	"github.com/jackc/pgx/v5/pgxpool"
)

type Resolver struct {
	Pool  *pgxpool.Pool
	Users *loaders.Loader[int64, *model.User]
}

type Config struct{ Resolvers *Resolver }

var NewExecutableSchema, NewLevelSchema func(Config) graphql.ExecutableSchema
