// Package schema holds the feed's rows and its GraphQL schema. The schema is
// generated three times, because gqlgen fixes batch resolvers and worker_limit
// at generation: see plain, batched and limited. The shapes/ workloads have a
// schema of their own, in shapes.
package schema

//go:generate go run github.com/fanin-go/fanin/graph/faningen generate --config plain/gqlgen.yml
//go:generate go run github.com/fanin-go/fanin/graph/faningen generate --config batched/gqlgen.yml
//go:generate go run github.com/fanin-go/fanin/graph/faningen generate --config limited/gqlgen.yml
//go:generate go run github.com/fanin-go/fanin/graph/faningen generate --config shapes/gqlgen.yml

// Org is a row of orgs.
type Org struct {
	ID   int64
	Name string
}

// User is a row of users.
type User struct {
	ID    int64
	Name  string
	Email string
	Plan  string
	OrgID int64
}

// Post is a row of posts.
type Post struct {
	ID       int64
	AuthorID int64
	Title    string
}

// Comment is a row of comments.
type Comment struct {
	ID       int64
	PostID   int64
	AuthorID int64
	Body     string
}
