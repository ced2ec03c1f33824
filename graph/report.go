package graph

import (
	"context"
	"maps"
	"slices"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/loaders"
)

// WithUsage adds each loader's loads, hits and batches to a response's
// extensions, as {"fanin": {"loaders": [...]}}, whenever show returns true.
// A hit tells the client that somebody has read the same row, so show usage to
// developers only.
func WithUsage(show func(ctx context.Context) bool) Option {
	return func(e *extension) { e.showUsage = show }
}

// summary is the "fanin" entry of a response's extensions.
type summary struct {
	Stale   bool            `json:"stale,omitempty"`
	Loaders []loaders.Usage `json:"loaders,omitempty"`
}

// reporting adds a summary to each of an operation's payloads.
func (e *extension) reporting(start graphql.OperationHandler) graphql.OperationHandler {
	return func(ctx context.Context) graphql.ResponseHandler {
		payloads := start(ctx)
		return func(ctx context.Context) *graphql.Response { return e.report(ctx, payloads(ctx)) }
	}
}

// report adds to resp what the scope has done so far, if that is worth saying.
func (e *extension) report(ctx context.Context, resp *graphql.Response) *graphql.Response {
	if resp == nil {
		return nil
	}
	usage := e.group.Usage(ctx)
	s := summary{Stale: slices.ContainsFunc(usage, func(u loaders.Usage) bool { return u.Stale > 0 })}
	if e.showUsage != nil && e.showUsage(ctx) {
		s.Loaders = usage
	}
	if s.Stale || len(s.Loaders) > 0 {
		// With @subscriptionContext, all of a stream's events share one map.
		extensions := map[string]any{"fanin": s}
		maps.Copy(extensions, resp.Extensions)
		resp.Extensions = extensions
	}
	return resp
}
