package sqldb

import (
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
)

// serverError is an error from Postgres, by way of pgx or lib/pq.
type serverError interface {
	error
	SQLState() string
}

// hasState reports whether err has an SQLSTATE with one of the prefixes.
func hasState(err error, prefixes ...string) bool {
	server, ok := errors.AsType[serverError](err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(server.SQLState(), prefix) })
}

// blamesValue reports an error that one key can cause. pgx has no type for its own.
func blamesValue(err error) bool {
	const invalidData, divisionByZero, domainCheck = "22", "22012", "23514"
	text := err.Error()
	return hasState(err, invalidData, domainCheck) && !hasState(err, divisionByZero) ||
		strings.Contains(text, "unable to encode ") && !strings.HasSuffix(text, "cannot find encode plan")
}

// blamesRow reports an error that one row can cause, which has no type either.
func blamesRow(err error) bool { return strings.Contains(err.Error(), "sql: Scan error on column") }

// unavailable reports a lost connection, a shutdown, a full server or a timeout.
func unavailable(err error) bool {
	return errors.Is(err, driver.ErrBadConn) || hasState(err, "08", "57", "53300", "55P03") && !hasState(err, "08P01")
}

// refused reports that a commit certainly had no effect: a deferred constraint or
// trigger failed, or the transaction could not be serialized.
func refused(err error) bool { return hasState(err, "22", "23", "P0", "40001", "40P01") }
