package report

import (
	"fmt"
	"html"

	"millrace/bench/stats"
	"millrace/test/rig"
)

// Plot is a bar chart of one measure, over every case that has it for two brokers or more.
type Plot struct {
	Name    string // of its file
	Measure Measure
	Better  string // "longer" or "shorter"
}

// colours can be told apart with any colour vision.
var colours = map[rig.Kind]string{rig.Millrace: "#0072b2", rig.Kafka: "#e69f00", RocketMQ: "#cc79a7", NATS: "#009e73", Bare: "#999999"}

// draw returns an SVG image, or nothing if no case has the measure. The cases differ a hundredfold,
// so each has a scale of its own, which starts at zero.
func (c Plot) draw(tables []Table) string {
	const width, left, span, pitch, top = 760, 150, 440, 16, 56
	var body Page
	y := top
	for _, t := range tables {
		bars, longest := map[rig.Kind]stats.Summary{}, 0.0
		for _, kind := range columnOrder {
			if s, ok := t.Summary(kind, c.Measure); ok {
				bars[kind], longest = s, max(longest, s.Max)
			}
		}
		if len(bars) < 2 || longest <= 0 {
			continue
		}
		body.Line(`<text x="%d" y="%d" text-anchor="end" font-weight="bold">%s</text>`, left-10, y+11, html.EscapeString(t.ID))
		kinds, _ := KindsOf(bars)
		for _, kind := range kinds {
			s, scale := bars[kind], span/longest
			body.Line(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y, s.Median*scale, pitch-2, colours[kind])
			body.Line(`<path d="M%.1f %dH%.1f" stroke="#222"/>`, left+s.Min*scale, y+pitch/2-1, left+s.Max*scale)
			body.Line(`<text x="%.1f" y="%d">%s %s</text>`, left+s.Max*scale+6, y+11, Number(s.Median), Names[kind])
			y += pitch
		}
		y += pitch * 3 / 4
	}
	if y == top {
		return ""
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">%[3]s</text>
<text x="12" y="40">A %s bar is better. Bars are medians and lines span the rounds. Each case has its own scale.</text>
%s</svg>
`, width, y, html.EscapeString(string(c.Measure)), c.Better, body.String())
}
