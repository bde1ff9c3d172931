//go:build linux

package churn

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// tolerance is the share by which a level series may still rise, besides its slack.
const tolerance = 0.05

// part returns the i-th of n equal parts.
func part(values []float64, i, n int) []float64 {
	return values[len(values)*i/n : len(values)*(i+1)/n]
}

// levelsOff compares the last third of a series with the middle one; the first is for warming up. A
// leak lifts both the lowest and the highest value. A spike, or a sawtooth with a tooth in each third,
// lifts one of them at most.
func levelsOff(values []float64, slack float64) error {
	if len(values) < 30 {
		return fmt.Errorf("%d samples are too few to tell", len(values))
	}
	before, after := part(values, 1, 3), part(values, 2, 3)
	rose := func(extreme func([]float64) float64) bool {
		return extreme(after) > extreme(before)*(1+tolerance)+slack
	}
	if rose(slices.Min) && rose(slices.Max) {
		return fmt.Errorf("it went from %.1f to %.1f in the middle third, and from %.1f to %.1f in the last",
			slices.Min(before), slices.Max(before), slices.Min(after), slices.Max(after))
	}
	return nil
}

func TestLevelsOff(t *testing.T) {
	tooth := func(at float64) float64 { return math.Mod(at, 83) }
	for _, c := range []struct {
		name    string
		samples int
		value   func(at float64) float64
		level   bool
	}{
		{"flat", 300, func(float64) float64 { return 100 }, true},
		{"a sawtooth", 300, func(at float64) float64 { return 100 + tooth(at) }, true},
		{"warming up", 300, func(at float64) float64 { return min(at, 90) }, true},
		{"a late spike", 300, func(at float64) float64 { return 100 + max(0, 500-100*math.Abs(at-280)) }, true},
		{"a drift within the slack", 300, func(at float64) float64 { return at / 200 }, true},
		{"a leak", 300, func(at float64) float64 { return 100 + at/10 }, false},
		{"a leak under a sawtooth", 300, func(at float64) float64 { return 100 + tooth(at) + at/4 }, false},
		{"a leak that begins midway", 300, func(at float64) float64 { return 100 + max(0, at-150) }, false},
		{"too few samples", 5, func(float64) float64 { return 100 }, false},
	} {
		values := make([]float64, c.samples)
		for i := range values {
			values[i] = c.value(float64(i))
		}
		if err := levelsOff(values, 1); (err == nil) != c.level {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}
