package pg_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// These have the shape of sqlc's output for pgx/v5.

type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
	CopyFrom(ctx context.Context, tableName pgx.Identifier, columnNames []string, rowSrc pgx.CopyFromSource) (int64, error)
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
}

type Queries struct{ db DBTX }

func New(db DBTX) *Queries { return &Queries{db: db} }

type Thing struct {
	ID    pgtype.Int8
	UID   pgtype.UUID
	Label pgtype.Text
	Mood  namedString
}

func (q *Queries) ThingsByUID(ctx context.Context, uids []pgtype.UUID) ([]Thing, error) {
	return q.things(ctx, "uid = any($1::uuid[])", uids)
}

func (q *Queries) ThingsByMood(ctx context.Context, moods []namedString) ([]Thing, error) {
	return q.things(ctx, "mood = any($1::mood[])", moods)
}

func (q *Queries) things(ctx context.Context, where string, arg any) ([]Thing, error) {
	rows, err := q.db.Query(ctx, "select id, uid, label, mood from things where "+where, arg)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var items []Thing
	for rows.Next() {
		var i Thing
		if err := rows.Scan(&i.ID, &i.UID, &i.Label, &i.Mood); err != nil {
			return nil, err
		}
		items = append(items, i)
	}
	return items, rows.Err()
}

func thingsByUID(ctx context.Context, conn pg.Conn, uids []pgtype.UUID) ([]Thing, error) {
	return New(conn).ThingsByUID(ctx, uids)
}

func thingUID(t *Thing) pgtype.UUID { return t.UID }

var firstThing = &Thing{
	ID: pgtype.Int8{Int64: 1, Valid: true}, UID: pgtype.UUID{Bytes: firstUUID, Valid: true},
	Label: pgtype.Text{String: "level-1", Valid: true}, Mood: "calm",
}

func generatedQueriesPlugIn(t *testing.T, d *database) {
	keys := []pgtype.UUID{firstThing.UID, {Valid: true}, {}}
	one, errs := declare(t, pg.OneFunc(d.pool, thingsByUID, thingUID), cached).LoadMany(request(t), keys)
	equal(t, one, []*Thing{firstThing, nil, nil})
	wantErr(t, errs[1], pgx.ErrNoRows)
	wantErr(t, errs[2], loaders.ErrNotFound)

	many, errs := declare(t, pg.ManyFunc(d.pool, thingsByUID, thingUID), cached).LoadMany(request(t), keys)
	equal(t, errs, nil)
	equal(t, many, [][]*Thing{{firstThing}, {}, {}})

	// pgx cannot send a slice of an enum type that it has not been told of.
	byMood := pg.OneFunc(d.pool, func(ctx context.Context, conn pg.Conn, moods []namedString) ([]Thing, error) {
		return New(conn).ThingsByMood(ctx, moods)
	}, func(t *Thing) namedString { return t.Mood })
	_, err := declare(t, byMood, cached).Load(request(t), "calm")
	mentions(t, err, "pg_test.namedString", "[]string")
	equal(t, strings.Contains(err.Error(), "calm"), false)
}
