package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/history"
)

// The plot is in pixels. Latency is on a logarithmic scale, below lanes that name the faults.
const (
	pixelsPerSecond = 20
	minWidth        = 1000
	margin          = 60
	laneHeight      = 16
	decadeHeight    = 70
	decades         = 5
	fastest         = 100 * time.Microsecond
	tickEvery       = 5 * time.Second
)

type chart struct {
	Width, Height, Left, Top, Bottom int
	Faults                           []band
	Times, Latencies                 []tick
	// Dots holds a path for each outcome.
	Dots map[history.Outcome]string
}

type band struct {
	history.Fault
	X, Width, Y int
}

type tick struct {
	At    int
	Label string
}

func plot(h *history.History) chart {
	end := time.Second
	for _, op := range h.Ops {
		end = max(end, op.Until)
	}
	width := max(minWidth, int(end.Seconds()*pixelsPerSecond))
	x := func(t time.Duration) int { return margin + int(float64(width)*float64(min(t, end))/float64(end)) }
	c := chart{Width: width + 2*margin, Left: margin, Dots: map[history.Outcome]string{}}

	const letterWidth = 7
	var lanes []int // Where each is free from.
	for _, f := range h.Faults {
		b := band{Fault: f, X: x(f.From), Width: max(1, x(f.Until)-x(f.From))}
		lane := slices.IndexFunc(lanes, func(free int) bool { return free <= b.X })
		if lane < 0 {
			lane, lanes = len(lanes), append(lanes, 0)
		}
		lanes[lane], b.Y = b.X+max(b.Width, letterWidth*len(f.Name)), lane*laneHeight
		c.Faults = append(c.Faults, b)
	}
	c.Top = (len(lanes) + 1) * laneHeight
	c.Bottom = c.Top + decades*decadeHeight
	c.Height = c.Bottom + 2*laneHeight
	y := func(latency time.Duration) int {
		return c.Bottom - int(decadeHeight*min(decades, max(0, math.Log10(float64(latency)/float64(fastest)))))
	}

	for t := time.Duration(0); t <= end; t += tickEvery {
		c.Times = append(c.Times, tick{x(t), fmt.Sprint(t.Seconds(), "s")})
	}
	for i, latency := 0, fastest; i <= decades; i, latency = i+1, latency*10 {
		c.Latencies = append(c.Latencies, tick{y(latency), latency.String()})
	}
	for _, outcome := range []history.Outcome{history.OK, history.Failed, history.Unknown} {
		var path strings.Builder
		drawn := map[[2]int]bool{}
		for _, op := range h.Ops {
			if op.Outcome != outcome || op.Until == 0 {
				continue
			}
			if at := [2]int{x(op.From), y(op.Until - op.From)}; !drawn[at] {
				drawn[at] = true
				fmt.Fprintf(&path, "M%d %dh0", at[0], at[1])
			}
		}
		c.Dots[outcome] = path.String()
	}
	return c
}
