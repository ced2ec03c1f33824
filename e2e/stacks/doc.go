// Package stacks tests fanin under database/sql, GORM and sqlc. It is a module of its
// own, so that they stay out of fanin's go.mod.
package stacks

//go:generate sqlc generate
