package e2e

import (
	"strings"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestTheFrontPageWorksByKeyboardOnAPhone(t *testing.T) {
	d := deploy(t)
	in, b := d.start("all"), servertest.OpenBrowser(t)
	defer d.exec(`update fanin_example.users set name = 'User 48272' where id = 48272`)
	b.Call(t, "Emulation.setDeviceMetricsOverride", servertest.Params{"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": true}, nil)
	b.Call(t, "Page.navigate", servertest.Params{"url": in.url}, nil)
	servertest.Eventually(t, "the page has a query", func() bool { return b.Eval(t, `!!document.getElementById("query")?.value`) == "true" })

	// want waits for the answer, and looks for it in one element's visible text.
	want := func(id, text string) {
		t.Helper()
		servertest.Eventually(t, "the query has run", func() bool {
			return strings.HasSuffix(b.Eval(t, `document.getElementById("status").innerText`), " ms.")
		})
		wantIn(t, b.Eval(t, `document.getElementById("`+id+`").innerText`), text)
		if width := b.Eval(t, `document.documentElement.scrollWidth`); width != "320" {
			t.Errorf("with %s, the page is %s px wide", text, width)
		}
	}
	run := func(query string) {
		b.Eval(t, `document.getElementById("query").select()`)
		b.Call(t, "Input.insertText", servertest.Params{"text": query}, nil)
		b.Press(t, servertest.CtrlEnter)
	}

	for _, link := range []string{"/debug", "/graphiql"} {
		b.Press(t, servertest.Tab)
		wantIn(t, b.Eval(t, `document.activeElement.href`), in.url+link)
	}
	b.Press(t, servertest.Tab, servertest.Tab, servertest.Tab, servertest.Enter)
	want("result", `"name": "User 48272"`)
	for _, text := range []string{`"totalCount": 100`, `"editableBy": true`, `"name": "Ada"`} {
		b.Press(t, servertest.ShiftTab, servertest.ShiftTab, servertest.Down, servertest.Tab, servertest.Tab, servertest.Enter)
		want("result", text)
	}

	b.Press(t, servertest.ShiftTab)
	markup := "<img src=x>" + strings.Repeat("w", 200)
	run(`mutation { renameUser(id: 48272, name: "` + markup + `") { name } }`)
	want("result", markup)
	run("{\n posts(first: \"<b>\") { id } }")
	want("errors", `Line 2: Int cannot represent non-integer value: "<b>"`)
	run(`{ user(id: 3) { name notes { body } } }`)
	want("errors", "user.notes: ")
	want("result", `"name": "User 3"`)
	b.Call(t, "Network.setBlockedURLs", servertest.Params{"urls": []string{"*/query"}}, nil)
	b.Press(t, servertest.CtrlEnter)
	want("errors", "The server did not answer")

	for _, url := range b.Requested {
		if url != in.url+"/" && url != in.url+"/query" && url != "data:," {
			t.Errorf("the page asked for %s", url)
		}
	}
}
