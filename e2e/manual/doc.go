// Package manual tests the README and the pages under docs: their Go code
// type-checks, and their links lead somewhere.
//
// A block that begins with a package clause is a whole file. Any other may mix
// imports, declarations and statements, and use the names in testdata/prelude.go.
package manual
