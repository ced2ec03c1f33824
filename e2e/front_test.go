package e2e

import (
	"strings"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestTheFrontPageWorksByKeyboardOnAPhone(t *testing.T) {
	d := deploy(t)
	in, b := d.start("all"), openBrowser(t)
	defer d.exec(`update fanin_example.users set name = 'User 48272' where id = 48272`)
	b.call("Emulation.setDeviceMetricsOverride", params{"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": true})
	b.call("Page.navigate", params{"url": in.url})
	servertest.Eventually(t, "the page has a query", func() bool { return b.eval(`!!document.getElementById("query")?.value`) == "true" })

	// want waits for the answer, and looks for it in one element's visible text.
	want := func(id, text string) {
		t.Helper()
		servertest.Eventually(t, "the query has run", func() bool {
			return strings.HasSuffix(b.eval(`document.getElementById("status").innerText`), " ms.")
		})
		wantIn(t, b.eval(`document.getElementById("`+id+`").innerText`), text)
		if width := b.eval(`document.documentElement.scrollWidth`); width != "320" {
			t.Errorf("with %s, the page is %s px wide", text, width)
		}
	}
	run := func(query string) {
		b.eval(`document.getElementById("query").select()`)
		b.call("Input.insertText", params{"text": query})
		b.press(ctrlEnter)
	}

	for _, link := range []string{"/debug", "/graphiql"} {
		b.press(tab)
		wantIn(t, b.eval(`document.activeElement.href`), in.url+link)
	}
	b.press(tab, tab, tab, enter)
	want("result", `"name": "User 48272"`)
	for _, text := range []string{`"totalCount": 100`, `"editableBy": true`, `"name": "Ada"`} {
		b.press(shiftTab, shiftTab, down, tab, tab, enter)
		want("result", text)
	}

	b.press(shiftTab)
	markup := "<img src=x>" + strings.Repeat("w", 200)
	run(`mutation { renameUser(id: 48272, name: "` + markup + `") { name } }`)
	want("result", markup)
	run("{\n posts(first: \"<b>\") { id } }")
	want("errors", `Line 2: Int cannot represent non-integer value: "<b>"`)
	run(`{ user(id: 3) { name notes { body } } }`)
	want("errors", "user.notes: ")
	want("result", `"name": "User 3"`)
	b.call("Network.setBlockedURLs", params{"urls": []string{"*/query"}})
	b.press(ctrlEnter)
	want("errors", "The server did not answer")

	for _, url := range b.requested {
		if url != in.url+"/" && url != in.url+"/query" && url != "data:," {
			t.Errorf("the page asked for %s", url)
		}
	}
}
