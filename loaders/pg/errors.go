package pg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/loaders"
)

var errValuer = errors.New("the key has no SQL value")

// blamesValue reports an error that one key can cause.
func blamesValue(err error) bool {
	if err == nil {
		return false
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		const divisionByZero, domainCheck = "22012", "23514"
		return strings.HasPrefix(server.Code, "22") && server.Code != divisionByZero || server.Code == domainCheck
	}
	return errors.Is(err, errValuer) || failedToEncode(err) && !lacksEncoding(err)
}

// outdated reports that a statement's columns have changed since it was prepared
// or described. Unlike a message, a routine's name is never translated.
func outdated(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (server.Code == "0A000" && server.Routine == "RevalidateCachedQuery" ||
		server.Code == "08P01" && server.Routine == "PortalSetResultFormat")
}

// mismatchesType reports that Postgres could not combine the types in a statement.
func mismatchesType(err error) bool {
	const noOperator, ambiguousOperator, mismatch, noCast = "42883", "42725", "42804", "42846"
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{noOperator, ambiguousOperator, mismatch, noCast}, server.Code)
}

// blamesRow reports an error that one row can cause.
func blamesRow(err error) bool {
	_, scanning := errors.AsType[pgx.ScanArgError](err)
	return scanning
}

// rowError is the error of a key whose row cannot be scanned. Whatever a Scanner
// returned, the key is good and has a row.
func rowError[Row any](cause error) error {
	if errors.Is(cause, loaders.ErrNotFound) || errors.Is(cause, pgx.ErrNoRows) || errors.Is(cause, loaders.ErrBadKey) {
		cause = errors.New(cause.Error())
	}
	return fmt.Errorf("pg: the key's row does not scan into %v: %w", reflect.TypeFor[Row](), cause)
}

// pgx has no types for these errors, which only query functions can meet.
func failedToEncode(err error) bool { return strings.Contains(err.Error(), "unable to encode ") }

func lacksEncoding(err error) bool {
	return failedToEncode(err) && strings.HasSuffix(err.Error(), "cannot find encode plan")
}

// quotesNoValue matches the errors of pgx that name only types.
var quotesNoValue = regexp.MustCompile(`^cannot scan (NULL|.* \(OID \d+\) in \w+ format) into \S+$`)

// category names an error without quoting the value that caused it.
func category(err error) string {
	if scan, ok := errors.AsType[pgx.ScanArgError](err); ok {
		if quotesNoValue.MatchString(scan.Err.Error()) {
			return fmt.Sprintf("column %s: %v", scan.FieldName, scan.Err)
		}
		return "column " + scan.FieldName
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return "SQLSTATE " + server.Code
	}
	return "it could not be encoded"
}

// explain returns the error of a whole batch.
func explain[K comparable](ctx context.Context, err error) error {
	switch {
	case ctx.Err() == nil && unavailable(err):
		return fmt.Errorf("pg: %w: %w", loaders.ErrUnavailable, err)
	case lacksEncoding(err):
		return fmt.Errorf("pg: pgx cannot encode the query's arguments, for keys of type %v; convert them to []int64 or []string, or register their type with pgx", reflect.TypeFor[K]())
	default:
		return fmt.Errorf("pg: %w", err)
	}
}

// Only the text tells PgBouncer's errors apart. A failed login is a refusal
// unless it names an outage; a session's end is an outage unless it names a
// refusal, which comes that late when Postgres turns the pooler itself away.
var (
	poolerRefusal = regexp.MustCompile(`authentication failed|password|pg_hba|does not exist|not permitted|permission denied|pooling mode`)
	poolerOutage  = regexp.MustCompile(`timeout|no more connections|too many|connection slots|cannot connect|connect failed|has been failing|crashed|shutting down|database system is`)
)

// unavailable reports that the server was out of reach, or out of time. A
// refused password or a missing database is neither.
func unavailable(err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch server.Code {
		case "08P01": // PgBouncer's code for nearly everything; Postgres's for a wrong number of arguments
			return server.Severity == "FATAL" && !poolerRefusal.MatchString(server.Message) &&
				(!connecting || poolerOutage.MatchString(server.Message))
		case "53300", "55P03": // too many connections; lock_timeout
			return true
		}
		// Class 57 has shutdowns and statement_timeout.
		return strings.HasPrefix(server.Code, "08") || strings.HasPrefix(server.Code, "57")
	}
	if blamesRow(err) {
		return false
	}
	_, network := errors.AsType[net.Error](err)
	return connecting || network || errors.Is(err, pgconn.ErrConnClosed) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

// refused reports that a commit failed and certainly had no effect.
func refused(err error) bool {
	const completionUnknown = "40003"
	server, ok := errors.AsType[*pgconn.PgError](err)
	return errors.Is(err, pgx.ErrTxCommitRollback) ||
		ok && server.SeverityUnlocalized == "ERROR" && server.Code != completionUnknown && !unavailable(err)
}
