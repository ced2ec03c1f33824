package replica

import (
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
)

// outcome says that a replica served a batch, or why the primary did.
type outcome uint8

const (
	served outcome = iota
	mutation
	transaction
	nested
	behind
	unreachable
	promoted
	foreign
	detached
	unprivileged
	noPosition
	slow
	failed
	outcomes
)

var names = [outcomes]string{
	served: "replica", mutation: "mutation", transaction: "transaction", behind: "behind", unreachable: "unreachable",
	promoted: "promoted", foreign: "foreign", detached: "detached", unprivileged: "unprivileged",
	nested: "nested", noPosition: "no_position", slow: "slow", failed: "failed",
}

func (o outcome) Error() string { return "the replica was not read: " + names[o] }

func outcomeOf(err error, otherwise outcome) outcome {
	if o, ok := errors.AsType[outcome](err); ok {
		return o
	}
	return otherwise
}

// lost tells a connection that broke from one that pgx closed over a bad argument.
func lost(err error) bool {
	_, server := errors.AsType[*pgconn.PgError](err)
	_, network := errors.AsType[net.Error](err)
	return server || network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed)
}
