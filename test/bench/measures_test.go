package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

func TestEachMeasureHasOneStep(t *testing.T) {
	var taken []string
	for _, s := range scenarios {
		for _, st := range s.steps {
			taken = append(taken, st.measures...)
		}
	}
	slices.Sort(taken)
	if want := slices.Sorted(slices.Values(measureNames())); !slices.Equal(taken, want) {
		t.Errorf("the steps take %v, want %v", taken, want)
	}
}

func TestChoose(t *testing.T) {
	if got, err := choose("system", " ETCD, rollcall,", []string{"rollcall", "etcd", "zookeeper"}); err != nil || !slices.Equal(got, []string{"rollcall", "etcd"}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := choose("system", "consul", []string{"etcd"}); err == nil || !strings.Contains(err.Error(), "choose from etcd") {
		t.Errorf("got %v", err)
	}
}

func TestCheckValues(t *testing.T) {
	for _, numbers := range [][]int{{0, 1}, {0}, {0, 1, 2}, {0, 0}} {
		var values []string
		for _, n := range numbers {
			values = append(values, valueOf(n))
		}
		if err := checkValues(slices.Values(values), 2, func(i int) int { return i }); (err == nil) != slices.Equal(numbers, []int{0, 1}) {
			t.Errorf("%v: got %v", numbers, err)
		}
	}
}

func TestReportShowsALoss(t *testing.T) {
	taken := &results{figures: map[string]map[contender]*figure{}}
	taken.figure("write-rate-http", contender{System: rollcallName}).Values = []float64{100}
	taken.figure("write-rate", contender{System: etcdName}).Values = []float64{400}
	r := newReport(options{measures: []string{"write-rate-http"}, systems: []string{rollcallName, etcdName}}, taken)
	if got := r.Reported[0]; got.Ratio != 0.25 || got.verdict() != verdictLoss {
		t.Errorf("got %+v", got)
	}
	r.Machine.CPU = "<a & b>"
	type rect struct {
		X     float64 `xml:"x,attr"`
		Class string  `xml:"class,attr"`
	}
	var chart struct {
		Rects []rect `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(r.chart()), &chart); err != nil {
		t.Fatal(err)
	}
	if got, want := chart.Rects[len(chart.Rects)-1], (rect{plotLeft, "loss"}); got != want {
		t.Errorf("the bar is %+v, want %+v", got, want)
	}
}
