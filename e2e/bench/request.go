package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
)

// request is what to send, and how to work out its answer from the dataset
// without gqlgen or any loader.
type request struct {
	method, path, body, tenant string
	answer                     func() string
}

func (r request) wire() []byte {
	header := "Host: bench\r\nContent-Type: application/json\r\n"
	if r.tenant != "" {
		header += "Tenant: " + r.tenant + "\r\n"
	}
	return fmt.Appendf(nil, "%s %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s", r.method, r.path, header, len(r.body), r.body)
}

// page asks for n posts or users, from the id that follows after.
type page func(d *dataset, after, n int64) request

// feedPage is the feed query. It loads at four levels.
func feedPage(d *dataset, after, n int64) request {
	author := func(id int64) string {
		user := d.users[id]
		return fmt.Sprintf(`{"name":%q,"org":{"name":%q}}`, user.Name, d.orgs[user.OrgID].Name)
	}
	const selection = "id title author { name org { name } } comments { body author { name org { name } } }"
	return postsQuery(d, after, n, selection, func(post *schema.Post) string {
		comments := list(d.comments[post.ID], func(c *schema.Comment) string {
			return fmt.Sprintf(`{"body":%q,"author":%s}`, c.Body, author(c.AuthorID))
		})
		return fmt.Sprintf(`{"id":%d,"title":%q,"author":%s,"comments":%s}`, post.ID, post.Title, author(post.AuthorID), comments)
	})
}

// deepPage loads at eight levels: a post and its author, four times over.
func deepPage(d *dataset, after, n int64) request {
	const hops = 3
	selection := strings.Repeat("title author { name pinned { ", hops) + "title author { name }" + strings.Repeat(" } }", hops)
	return postsQuery(d, after, n, selection, func(post *schema.Post) (answer string) {
		for hop := range hops + 1 {
			if hop > 0 {
				answer, post = answer+`,"pinned":`, d.posts[post.AuthorID]
			}
			answer += fmt.Sprintf(`{"title":%q,"author":{"name":%q`, post.Title, d.users[post.AuthorID].Name)
		}
		return answer + strings.Repeat("}}", hops+1)
	})
}

func postsQuery(d *dataset, after, n int64, selection string, render func(*schema.Post) string) request {
	const body = `{"query":"query($a: Int!, $n: Int!) { posts(after: $a, first: $n) { %s } }","variables":{"a":%d,"n":%d}}`
	return request{method: "POST", path: "/query", body: fmt.Sprintf(body, selection, after, n), answer: func() string {
		return `{"data":{"posts":` + list(d.posts[after+1:][:n], render) + "}}"
	}}
}

// restPage asks the plain handler for the authors of the posts.
func restPage(d *dataset, after, n int64) request {
	posts := d.posts[after+1:][:n]
	ids := mapped(posts, func(p *schema.Post) string { return decimal(p.AuthorID) })
	return request{method: "GET", path: "/users?ids=" + strings.Join(ids, ","), answer: func() string {
		encoded, _ := json.Marshal(mapped(posts, func(p *schema.Post) *schema.User { return d.users[p.AuthorID] }))
		return string(encoded) + "\n"
	}}
}

// touch writes a user. The row stays the same, so that every answer can still
// be checked.
func touch(id int64) request {
	const body = `{"query":"mutation($id: Int!) { touchUser(id: $id) }","variables":{"id":%d}}`
	return request{method: "POST", path: "/query", body: fmt.Sprintf(body, id), answer: func() string {
		return `{"data":{"touchUser":true}}`
	}}
}

func list[T any](items []T, render func(T) string) string {
	return "[" + strings.Join(mapped(items, render), ",") + "]"
}
