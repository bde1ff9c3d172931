package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's geometry, in pixels.
const (
	chartWidth, margin  = 920, 20
	plotLeft, plotRight = 220, 570
	figuresLeft         = 630
	plotTop, rowHeight  = 100, 22
	barHeight           = 12
	footerHeight        = 60
)

// The chart has its own background, so it is readable on a page of either colour.
const chartStyle = `<style>
svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#d1d9e0;--win:#0969da;--short:#80b8f5;--loss:#d1480f}
@media(prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#e6edf3;--faint:#9198a1;--grid:#30363d;--win:#58a6ff;--short:#2a5a96;--loss:#ff8a4c}}
text{font:13px system-ui,sans-serif;fill:#1f2328;fill:var(--ink)}
.title{font-size:16px;font-weight:600}.faint{font-size:12px;fill:#59636e;fill:var(--faint)}
.paper{fill:#fff;fill:var(--paper)}.grid{stroke:#d1d9e0;stroke:var(--grid)}.mark{stroke:#1f2328;stroke:var(--ink);stroke-width:1.5}
.win{fill:#0969da;fill:var(--win)}.short{fill:#80b8f5;fill:var(--short)}.loss{fill:#d1480f;fill:var(--loss)}
</style>`

var barClasses = map[string]string{verdictMet: "win", "": "win", verdictMissed: "short", verdictLoss: "loss"}

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, class, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" class="%s" text-anchor="%s">%s</text>`+"\n", x, y+4, class, anchor, html.EscapeString(text))
}

func (c *canvas) line(x, top, bottom float64, class string) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fV%.1f" class="%s"/>`+"\n", x, top, bottom, class)
}

func (c *canvas) bar(from, to, y float64, class string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%d" class="%s"/>`+"\n", min(from, to), y-barHeight/2, math.Abs(to-from), barHeight, class)
}

// chart draws each ratio as a bar from 1x on a logarithmic axis, so that being half as fast looks
// as large as being twice as fast.
func (r *report) chart() string {
	rows := slices.Concat(r.Measures, r.Reported)
	low, high := -1.0, 1.0
	for _, row := range rows {
		if row.Ratio > 0 {
			low, high = min(low, math.Floor(math.Log2(row.Ratio))), max(high, math.Ceil(math.Log2(max(row.Ratio, row.Goal))))
		}
	}
	x := func(ratio float64) float64 { return plotLeft + (math.Log2(ratio)-low)/(high-low)*(plotRight-plotLeft) }
	bottom := float64(plotTop + rowHeight*len(rows))

	var c canvas
	const title = "Rollcall against the better of etcd and ZooKeeper"
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %.0[2]f" width="%[1]d" height="%.0[2]f" role="img"><title>%[3]s</title>%[4]s`+
		`<rect width="100%%" height="100%%" rx="6" class="paper"/>`+"\n", chartWidth, bottom+footerHeight, title, chartStyle)
	c.text(margin, 26, "title", "start", title)
	c.legend(54)
	// Labels go on every grid line, or on fewer where they would touch.
	for power, every := low, math.Ceil((high-low)/9); power <= high; power++ {
		ratio := math.Exp2(power)
		c.line(x(ratio), plotTop, bottom, "grid")
		if label := digits(ratio) + "x"; math.Mod(power, every) == 0 {
			if power < 0 {
				label = "1/" + digits(1/ratio)
			}
			c.text(x(ratio), plotTop-12, "faint", "middle", label)
		}
	}
	c.text(figuresLeft-10, plotTop-12, "faint", "end", "ratio")
	c.text(figuresLeft, plotTop-12, "faint", "start", "Rollcall against the better peer")
	for i, row := range rows {
		y := plotTop + rowHeight*(float64(i)+0.5)
		c.text(margin, y, "", "start", row.Name)
		if row.Ratio == 0 {
			c.text(figuresLeft, y, "faint", "start", "not compared")
			continue
		}
		c.bar(x(1), x(row.Ratio), y, barClasses[row.verdict()])
		if row.Goal > 0 {
			c.line(x(row.Goal), y-barHeight*0.75, y+barHeight*0.75, "mark")
		}
		c.text(figuresLeft-10, y, "", "end", times(row.Ratio))
		c.text(figuresLeft, y, "faint", "start", fmt.Sprintf("%s vs %s %s, %s",
			digits(row.Figures[rollcallName].Median), digits(row.Figures[row.Against].Median), row.Unit, row.Against))
	}
	c.line(x(1), plotTop, bottom, "mark")
	c.text(margin, bottom+20, "faint", "start", suspectNote)
	c.text(margin, bottom+38, "faint", "start", r.setting())
	return c.String() + "</svg>\n"
}

func (c *canvas) legend(y float64) {
	const entryWidth = 170
	left := float64(margin)
	for _, entry := range [][2]string{{"win", "better"}, {"short", "better, short of the goal"}, {"loss", "worse"}} {
		c.bar(left, left+barHeight, y, entry[0])
		c.text(left+barHeight+6, y, "faint", "start", entry[1])
		left += entryWidth + barHeight
	}
	c.line(left, y-barHeight*0.75, y+barHeight*0.75, "mark")
	c.text(left+8, y, "faint", "start", "goal")
}
