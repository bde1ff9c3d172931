package main

import (
	"slices"
	"time"
)

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// quantile interpolates between the two nearest of the values, of which there must be at least one.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (position-float64(below))*(sorted[above]-sorted[below])
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// A figure is one contender's result for one measure.
type figure struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	// Values has one for each run, or for each fault or reader where a run has several.
	Values []float64 `json:"values"`
	// Errors counts the calls that failed, and the samples lost to a false alarm.
	Errors int `json:"errors"`
}

func (f figure) summarized() figure {
	f.Median, f.Min, f.Max = median(f.Values), slices.Min(f.Values), slices.Max(f.Values)
	return f
}

// spread is half the range, as a share of the median.
func (f figure) spread() float64 { return (f.Max - f.Min) / 2 / f.Median }

// advantage is how many times better ours is than theirs.
func (m measure) advantage(ours, theirs float64) float64 {
	if m.unit == perSecond {
		return ours / theirs
	}
	return theirs / ours
}

// compare returns Rollcall's ratio to the better peer, and that peer. The ratio is 0 unless
// Rollcall and every peer that counts among the systems have a figure, since a peer that failed
// might have been the better.
func (m measure) compare(figures map[string]figure, among []string) (ratio float64, against string) {
	ours, ok := figures[rollcallName]
	for _, c := range contenders {
		if !c.peer() || c.Tuned && !m.tuned || !slices.Contains(among, c.System) {
			continue
		}
		theirs, found := figures[c.String()]
		if !ok || !found || ours.Median <= 0 || theirs.Median <= 0 {
			return 0, ""
		}
		if r := m.advantage(ours.Median, theirs.Median); against == "" || r < ratio {
			ratio, against = r, c.String()
		}
	}
	return ratio, against
}
