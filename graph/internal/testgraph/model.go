// Package testgraph is the generated schema that package graph is tested on. The
// tests supply its resolvers.
package testgraph

//go:generate go run github.com/fanin-go/fanin/graph/faningen generate

// User is what the tests' loader loads.
type User struct {
	ID   int
	Name string
}

// IsEntity marks User as a federation entity.
func (User) IsEntity() {}

// Post points at users.
type Post struct {
	ID       int
	AuthorID int
	EditorID *int
}
