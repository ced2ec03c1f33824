// Package watch is what a group, its outboxes and its sources tell each other
// about the tables that are watched.
package watch

import "context"

// AnySchema is the schema of a rule for the tables of one name in all schemas.
const AnySchema = "*"

// Rule has the fields of outbox.Rule.
type Rule struct {
	Schema    string
	Table     string
	Columns   []string
	Kind      string
	Partition bool
	Prefix    string
	When      []string
}

// Outbox is an outbox that relays to a group.
type Outbox struct {
	// Rules are the explicit ones and those of the group's loaders.
	Rules []Rule
	// Sync invalidates what every committed row names.
	Sync func(context.Context) error
	// Check reports the rules that do not fit the database.
	Check func(context.Context) error
}
