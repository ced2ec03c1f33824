// Package value has a name that generated code might give to a variable.
package value

type Thing interface{ IsThing() }

type Book struct{ Name string }

func (Book) IsThing() {}
