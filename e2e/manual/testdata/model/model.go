// Package model stands for the reader's models.
package model

type User struct {
	ID   int64
	Name string
}

type Status string
