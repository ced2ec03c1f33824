package report

import (
	"bytes"
	"fmt"
	"html"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
)

// The chart is a grid of panels, two across. Sizes are in pixels.
const (
	margin      = 24
	top         = 76
	panelWidth  = 510
	panelHeight = 147
	labelWidth  = 124
	barWidth    = 150
	barPitch    = 21
)

// The chart paints its own background, so that it can be read on any page.
const style = `text{font:13px system-ui,sans-serif;fill:#1f2328}.page{fill:#fff;stroke:#d0d7de}` +
	`.head{font-size:17px;font-weight:600}.strong{font-weight:600}.quiet{fill:#59636e}` +
	`.fanin{fill:#0969da}.gqlgen{fill:#80b8f5}.usual,.best{fill:#8c959f}.floor{fill:#d0d7de}` +
	`@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117;stroke:#30363d}.quiet{fill:#9198a1}` +
	`.fanin{fill:#4493f8}.gqlgen{fill:#25589c}.usual,.best{fill:#6e7681}.floor{fill:#3d444d}}`

// Chart returns an SVG bar chart with one panel for each section.
func Chart(sections []Section) []byte {
	var svg bytes.Buffer
	width, height := 2*panelWidth+2*margin, top+(len(sections)+1)/2*panelHeight
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Speed of fanin and its peers</title>
<style>%s</style>
<rect class="page" x="0.5" y="0.5" width="%d" height="%d" rx="8"/>
`, width, height, style, width-1, height-1)
	text(&svg, "head", margin, 34, "The feed query, on gqlgen and Postgres")
	text(&svg, "quiet", margin, 55, "A longer bar is faster. Each panel has its own scale. All but the first bar run on gqlgen's executor. The floor reads from memory.")
	for i, section := range sections {
		section.panel(&svg, margin+i%2*panelWidth, top+i/2*panelHeight)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (s Section) panel(svg *bytes.Buffer, x, y int) {
	text(svg, "strong", x, y+14, s.Title)
	speed := func(e *measure.Entry) float64 {
		if s.Metric == measure.Throughput {
			return e.Figure().Median
		}
		return 1 / e.Figure().Median
	}
	var fastest float64
	for _, e := range s.Entries {
		fastest = max(fastest, speed(e))
	}
	y += 24
	for _, bar := range []struct {
		role  measure.Role
		label string
	}{
		{measure.Subject, "fanin"}, {measure.Gqlgen, "fanin, on gqlgen's"},
		{measure.Best, "best peer"}, {measure.Usual, "usual"}, {measure.Floor, "floor"},
	} {
		e := s.Find(bar.role)
		if e == nil {
			continue
		}
		class, value := "quiet", figure(s.Metric, e.Figure().Median)
		if bar.role == measure.Subject {
			class = "strong"
		}
		for _, role := range yardsticks {
			if other := s.Find(role); other != nil && (bar.role == measure.Subject || bar.role == measure.Gqlgen) {
				value += fmt.Sprintf(", %.1f× %s", s.SpeedUp(e, other).Median, role)
			}
		}
		length := max(1, int(barWidth*speed(e)/fastest))
		text(svg, class, x, y+12, bar.label)
		fmt.Fprintf(svg, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"15\" rx=\"2\"/>\n", bar.role, x+labelWidth, y, length)
		text(svg, class, x+labelWidth+length+6, y+12, value)
		y += barPitch
	}
}

func text(svg *bytes.Buffer, class string, x, y int, content string) {
	fmt.Fprintf(svg, "<text class=\"%s\" x=\"%d\" y=\"%d\">%s</text>\n", class, x, y, html.EscapeString(content))
}
