package keys_test

import (
	"database/sql"
	"errors"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// isValue checks that key finds the value of an SQL expression, and that the
// value's row and its text both lead back to key.
func isValue[K comparable](t *testing.T, conn *pgx.Conn, value string, key K) {
	t.Helper()
	p := plan[K](t, keys.Exact)
	key, _ = canonical(t, p, key)
	array, _ := p.AppendElement([]byte("{"), &key, 0)
	var row K
	var text string
	if err := conn.QueryRow(t.Context(), "select v, v::text from (select "+value+") t(v) where v = any($1)", string(array)+"}").Scan(&row, &text); err != nil {
		t.Errorf("%T %s: %v", key, value, err)
		return
	}
	row, _ = canonical(t, p, row)
	if id, err := p.ID().Parse([]string{text}); row != key || err != nil || id != string(p.AppendID(nil, &key)) {
		t.Errorf("%T %s: the row has %v, and its text names %q, %v", key, value, row, id, err)
	}
}

func TestPostgresAgreesOnEachValue(t *testing.T) {
	conn, err := pgx.Connect(t.Context(), servertest.Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	at := time.Date(2027, 1, 5, 18, 0, 0, 123456789, time.UTC).In(east)
	const literal = "'2027-01-05 18:00:00.123456+00'"
	for _, zone := range []string{"UTC", "America/St_Johns"} {
		if _, err := conn.Exec(t.Context(), "set timezone = '"+zone+"'"); err != nil {
			t.Fatal(err)
		}
		isValue(t, conn, literal+"::timestamptz", at)
		isValue(t, conn, literal+"::timestamp", at)
		isValue(t, conn, literal+"::date", at.Truncate(24*time.Hour))
		isValue(t, conn, literal+"::timestamptz", &at)
		isValue(t, conn, literal+"::timestamptz", sql.NullTime{Time: at, Valid: true})
		isValue(t, conn, literal+"::timestamptz", pgtype.Timestamptz{Time: at, Valid: true})
		isValue(t, conn, "'2027-01-05 23:00:00.123456'::timestamp", pgtype.Timestamp{Time: at, Valid: true})
		isValue(t, conn, literal+"::date", pgtype.Date{Time: time.Date(2027, 1, 5, 0, 0, 0, 0, east), Valid: true})
		isValue(t, conn, "'0001-02-29 01:00+00 BC'::timestamptz", time.Date(0, 2, 29, 1, 0, 0, 0, time.UTC))
		isValue(t, conn, "'0044-03-15 BC'::date", pgtype.Date{Time: time.Date(-43, 3, 15, 0, 0, 0, 0, time.UTC), Valid: true})
		isValue(t, conn, "'12345-01-01 00:00+00'::timestamptz", time.Date(12345, 1, 1, 0, 0, 0, 0, time.UTC))
		isValue(t, conn, "'infinity'::date", pgtype.Date{InfinityModifier: pgtype.Infinity, Valid: true})
		isValue(t, conn, "'-infinity'::timestamptz", pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true})
	}
	isValue(t, conn, "'00:00:01.000005'::time", pgtype.Time{Microseconds: 1000005, Valid: true})
	isValue(t, conn, "-10.50::numeric(6,2)", pgtype.Numeric{Int: big.NewInt(-10500), Exp: -3, Valid: true})
	isValue(t, conn, "0.00", pgtype.Numeric{Valid: true})
	isValue(t, conn, "'NaN'::numeric", pgtype.Numeric{NaN: true, Valid: true})
	isValue(t, conn, "'10.1.2.3'::inet", netip.MustParseAddr("10.1.2.3"))
	isValue(t, conn, "'2001:db8::/32'::cidr", netip.MustParsePrefix("2001:db8::/32"))
	isValue(t, conn, `'\x005c22ff'::bytea`, new([]byte("\x00\\\"\xff")))
	isValue(t, conn, "7", new(7))
}

func TestAStringIsBytesUnderACast(t *testing.T) {
	p, key := plan[string](t, keys.Exact), "\x00\\"
	if _, err := p.AppendElement(nil, &key, 0); !errors.Is(err, keys.ErrNotText) || !p.NeedsCast(0) {
		t.Errorf("got %v", err)
	}
	p.Cast(0, "bytea")
	if got, err := p.AppendElement(nil, &key, 0); string(got) != `\\x005c` || err != nil || p.NeedsCast(0) {
		t.Errorf("got %s, %v", got, err)
	}
}
