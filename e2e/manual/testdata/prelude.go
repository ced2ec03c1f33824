// Package snippet holds the names that the manual's code assumes. A block's own
// type or import replaces the one here.
package snippet

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/99designs/gqlgen/graphql/handler"
	"github.com/99designs/gqlgen/graphql/handler/transport"
	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/e2e/manual/testdata/gen"
	"github.com/fanin-go/fanin/e2e/manual/testdata/graph"
	"github.com/fanin-go/fanin/e2e/manual/testdata/model"
	"github.com/fanin-go/fanin/e2e/manual/testdata/store"
	fanin "github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/oteltrace"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/loaders/policyfile"
	"github.com/fanin-go/fanin/loaders/promexport"
	"github.com/fanin-go/fanin/loaders/sqldb"
	"github.com/fanin-go/fanin/middleware"
	faninhttp "github.com/fanin-go/fanin/middleware"
	"github.com/fanin-go/fanin/reqscope"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"gorm.io/gorm"
)

// Rows and keys.
type (
	User    = model.User
	Issue   struct{}
	Member  struct{ TeamID, UserID int64 }
	Members struct {
		OrgID int64
		Plan  *string
	}
	Note struct{ ID int64 }
	Post struct {
		ID, AuthorID int64
		EditorID     *int64
	}
	PostFilter struct{ Drafts bool }
	Project    struct {
		ID, OrgID int64
		Archived  bool
	}
	Tag            struct{}
	UserByIDsInput struct{ ID int64 }
	IssuesOf       struct{ Project int64 }
	access         struct{ UserID, ProjectID int64 }
	member         struct{ OrgID, UserID int64 }
)

type (
	entityResolver   struct{ *graph.Resolver }
	mutationResolver struct{ *graph.Resolver }
	postResolver     struct{ *graph.Resolver }
	queryResolver    struct{ *graph.Resolver }
)

// Clients and servers.
var (
	pool, primaryPool, replicaPool1, replicaPool2 *pgxpool.Pool

	db            *sql.DB
	orm           *gorm.DB
	rdb           *redis.Client
	router, admin chi.Router
	server        *handler.Server
	httpServer    *http.Server
	client        interface {
		UsersByID(context.Context, []int64) ([]*User, error)
	}
)

// Loaders and their parts.
var (
	config           loaders.Config
	group            *loaders.Group
	cached           loaders.Options
	byTenant         loaders.Sharing
	userSource       loaders.Source[int64, *User]
	postSource       loaders.Source[int64, []*Post]
	users, documents *loaders.Loader[int64, *User]
	issues           *loaders.Loader[IssuesOf, []*Issue]
	members          *loaders.Loader[pg.PageKey[Members], *pg.Page[User]]
	projects         *loaders.Loader[int64, *Project]
	roles            *loaders.Loader[member, string]
	userID           func(*User) int64
)

// Arguments and other values at hand.
var (
	ctx                            context.Context
	id                             int64
	name, password, sort, usersSQL string
	addrs, labels                  []string
	after, before, plan            *string
	first, last                    *int
	status                         *model.Status
	user                           *User
	org                            struct{ ID int64 }
	project                        *Project
	filter                         PostFilter
	k                              access
	flagPercent                    func(string) float64
	isStaff                        func(context.Context) bool
	tenantOf                       func(context.Context) (string, error)
)

// For tests.
var (
	t        *testing.T
	recorder *httptest.ResponseRecorder
	body     io.Reader
	newApp   func(*loaders.Group) http.Handler
	NewApp   func(*loaders.Group, *pgxpool.Pool) struct {
		Handler http.Handler
		Users   *loaders.Loader[int64, *User]
	}
)
