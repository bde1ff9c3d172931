package main

import (
	"math"
	"slices"
	"testing"
)

func TestQuantile(t *testing.T) {
	for _, c := range []struct {
		values  []float64
		q, want float64
	}{
		{[]float64{7}, 0.99, 7},
		{[]float64{9, 1, 5}, 0.5, 5},
		{[]float64{4, 1, 3, 2}, 0.5, 2.5},
		{[]float64{4, 1, 3, 2}, 0, 1},
		{[]float64{4, 1, 3, 2}, 1, 4},
		{[]float64{100, 0}, 0.99, 99},
	} {
		before := slices.Clone(c.values)
		if got := quantile(c.values, c.q); math.Abs(got-c.want) > 1e-9 || !slices.Equal(before, c.values) {
			t.Errorf("quantile(%v, %v) = %v and leaves %v; want %v", before, c.q, got, c.values, c.want)
		}
	}
}

func TestCell(t *testing.T) {
	if got, want := (figure{Values: []float64{130, 90, 100}, Errors: 2}).summarized().cell(), "100 ±20% (2 errors)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCompare(t *testing.T) {
	all := []string{rollcallName, etcdName, zookeeperName}
	figures := map[string]figure{"rollcall": {Median: 10}, "etcd": {Median: 40}, "zookeeper": {Median: 80}, "etcd-tuned": {Median: 30}, "zookeeper-tuned": {Median: 5}}
	for name, c := range map[string]struct {
		measure
		figures map[string]figure
		among   []string
		ratio   float64
		against string
	}{
		"a time":        {measure{unit: milliseconds}, figures, all, 4, "etcd"},
		"a rate":        {measure{unit: perSecond}, figures, all, 0.125, "zookeeper"},
		"tuned peers":   {measure{unit: milliseconds, tuned: true}, figures, all, 0.5, "zookeeper-tuned"},
		"one peer":      {measure{unit: milliseconds, tuned: true}, figures, all[:2], 3, "etcd-tuned"},
		"no peers":      {measure{}, figures, all[:1], 0, ""},
		"a failed peer": {measure{}, map[string]figure{"rollcall": {Median: 1}, "etcd": {Median: 2}}, all, 0, ""},
		"no Rollcall":   {measure{}, map[string]figure{"etcd": {Median: 2}}, all[:2], 0, ""},
	} {
		if ratio, against := c.compare(c.figures, c.among); ratio != c.ratio || against != c.against {
			t.Errorf("%s: got %v against %q, want %v against %q", name, ratio, against, c.ratio, c.against)
		}
	}
}

func TestRatiosRoundDown(t *testing.T) {
	for ratio, want := range map[float64]string{0: "", 2.999: "2.99x", 1.3: "1.3x", 0.9999: "0.999x", 20: "20x", 123.9: "123x"} {
		if got := times(ratio); got != want {
			t.Errorf("times(%v) = %q, want %q", ratio, got, want)
		}
	}
}
