package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// browser is one tab of headless Chromium, driven over its DevTools pipe so that keys are real ones.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// requested has every address that the tab has asked for.
	requested []string
}

type params map[string]any

func openBrowser(t *testing.T) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		servertest.Missing(t, err)
	}
	profile := must(os.MkdirTemp("", "fanin-chromium-"))
	cmd := exec.Command(chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir="+profile, "--remote-debugging-pipe",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // Chromium refuses root otherwise
	}
	input, commands, err := os.Pipe()
	must(0, err)
	replies, output, err := os.Pipe()
	must(0, err)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{input, output}, &syscall.SysProcAttr{Setpgid: true}
	must(0, cmd.Start())
	input.Close()
	output.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		commands.Close()
		replies.Close()
		os.RemoveAll(profile) // unlike t.TempDir, this tolerates a dying child's last write
	})
	must(0, replies.SetReadDeadline(time.Now().Add(5*time.Minute)))

	b := &browser{t: t, commands: commands, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", params{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", params{"targetId": target, "flatten": true}).SessionID
	b.call("Runtime.enable", params{})
	b.call("Network.enable", params{})
	return b
}

// reply has the fields of all the methods that are used.
type reply struct {
	TargetID, SessionID string
	Result              struct{ Value string }
}

// call fails the test if the page has thrown an exception.
func (b *browser) call(method string, args params) reply {
	b.t.Helper()
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": args}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	must(b.commands.Write(append(must(json.Marshal(command)), 0)))
	for {
		var message struct {
			ID     int
			Method string
			Params struct{ Request struct{ URL string } }
			Result reply
			Error  *struct{}
		}
		text, err := b.replies.ReadString(0)
		if err == nil {
			err = json.Unmarshal([]byte(strings.TrimSuffix(text, "\x00")), &message)
		}
		switch {
		case err != nil || message.Error != nil || strings.Contains(text, `"exceptionDetails"`):
			b.t.Fatalf("%s: %v in %s", method, err, text)
		case message.Method == "Network.requestWillBeSent":
			b.requested = append(b.requested, message.Params.Request.URL)
		case message.ID == b.lastID:
			return message.Result
		}
	}
}

func (b *browser) eval(expression string) string {
	b.t.Helper()
	return b.call("Runtime.evaluate", params{"expression": "String(" + expression + ")"}).Result.Value
}

// key is a key's name, its Windows code, the text that it types and DevTools's bits for modifiers.
type key struct {
	name      string
	code      int
	text      string
	modifiers int
}

var (
	tab       = key{"Tab", 9, "", 0}
	shiftTab  = key{"Tab", 9, "", 8}
	enter     = key{"Enter", 13, "\r", 0}
	ctrlEnter = key{"Enter", 13, "", 2}
	down      = key{"ArrowDown", 40, "", 0}
)

func (b *browser) press(keys ...key) {
	b.t.Helper()
	for _, k := range keys {
		for _, event := range []string{"keyDown", "keyUp"} {
			b.call("Input.dispatchKeyEvent", params{"type": event, "key": k.name, "windowsVirtualKeyCode": k.code, "text": k.text, "modifiers": k.modifiers})
		}
	}
}
