package servertest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Browser is one tab of headless Chromium, driven over its DevTools pipe. It uses no
// channel or timer, so a test can drive it from a synctest bubble.
type Browser struct {
	// Requested has every address that the tab has asked for.
	Requested []string

	commands *os.File
	replies  *bufio.Reader
	calls    int
	session  string
}

// Params are the arguments of a DevTools method.
type Params map[string]any

// OpenBrowser returns a browser that reaches only loopback, and ends with the test.
func OpenBrowser(t testing.TB) *Browser {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		Missing(t, err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium refuses root otherwise
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, chromium, append(args, "about:blank")...)
	theirCommands, commands := pipe(t)
	replies, theirReplies := pipe(t)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	// Wait returns when its helpers have closed this too, and so have left the directory.
	cmd.Stderr, cmd.WaitDelay = &strings.Builder{}, 10*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	theirReplies.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		if err := cmd.Wait(); err != nil {
			t.Logf("chromium: %v\n%s", err, cmd.Stderr)
		}
	})

	b := &Browser{commands: commands, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.Call(t, "Target.createTarget", Params{"url": "about:blank"}, &tab)
	b.Call(t, "Target.attachToTarget", Params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Network"} {
		b.Call(t, domain+".enable", nil, nil)
	}
	return b
}

func pipe(t testing.TB) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// Call sends one command, and decodes its reply into result unless that is nil.
// A script's error fails the test.
func (b *Browser) Call(t testing.TB, method string, arguments Params, result any) {
	t.Helper()
	b.calls++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  Params `json:"params,omitempty"`
	}{b.calls, b.session, method, arguments})
	if err == nil {
		_, err = b.commands.Write(append(command, 0))
	}
	for err == nil {
		var line []byte
		if line, err = b.replies.ReadBytes(0); err != nil {
			break
		}
		line = line[:len(line)-1]
		var reply struct {
			ID            int
			Method        string
			Params        struct{ Request struct{ URL string } }
			Result, Error json.RawMessage
		}
		switch err = json.Unmarshal(line, &reply); {
		case reply.Error != nil || bytes.Contains(line, []byte(`"exceptionDetails"`)):
			t.Fatalf("%s: %s", method, line)
		case reply.Method == "Network.requestWillBeSent":
			b.Requested = append(b.Requested, reply.Params.Request.URL)
		case reply.ID != b.calls:
		case result == nil:
			return
		default:
			if err = json.Unmarshal(reply.Result, result); err == nil {
				return
			}
		}
	}
	t.Fatalf("%s: %v", method, err)
}

// Eval returns an expression's value as text, once its promise has settled.
func (b *Browser) Eval(t testing.TB, expression string) string {
	t.Helper()
	var reply struct{ Result struct{ Value string } }
	script := "(value => value instanceof Promise ? value.then(String) : String(value))(" + expression + ")"
	b.Call(t, "Runtime.evaluate", Params{"expression": script, "awaitPromise": true}, &reply)
	return reply.Result.Value
}

// Key is a key's name, its Windows code, the text that it types and DevTools's bits for modifiers.
type Key struct {
	name      string
	code      int
	text      string
	modifiers int
}

// The keys that tests press.
var (
	Tab       = Key{"Tab", 9, "", 0}
	ShiftTab  = Key{"Tab", 9, "", 8}
	Enter     = Key{"Enter", 13, "\r", 0}
	CtrlEnter = Key{"Enter", 13, "", 2}
	Down      = Key{"ArrowDown", 40, "", 0}
)

// Press presses keys in turn, as a user does.
func (b *Browser) Press(t testing.TB, keys ...Key) {
	t.Helper()
	for _, k := range keys {
		for _, event := range []string{"keyDown", "keyUp"} {
			b.Call(t, "Input.dispatchKeyEvent", Params{"type": event, "key": k.name, "windowsVirtualKeyCode": k.code, "text": k.text, "modifiers": k.modifiers}, nil)
		}
	}
}
