package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A report is the content of bench.json.
type report struct {
	// Measures have a goal, and Reported have none.
	Measures []row             `json:"measures"`
	Reported []row             `json:"reported"`
	Failures []string          `json:"failures,omitempty"`
	Machine  machine           `json:"machine"`
	Versions map[string]string `json:"versions"`
	Date     string            `json:"date"`
	Seconds  int               `json:"seconds"`
	Phase    string            `json:"phase"`
	Scale    float64           `json:"scale"`
}

type row struct {
	Name string `json:"name"`
	// Ratio is above 1 for a win, and absent if there is nothing to compare.
	Ratio   float64           `json:"ratio,omitempty"`
	Goal    float64           `json:"goal,omitempty"`
	Against string            `json:"against,omitempty"`
	What    string            `json:"what"`
	Unit    string            `json:"unit"`
	Figures map[string]figure `json:"figures"`
}

type machine struct {
	CPU    string `json:"cpu"`
	Cores  int    `json:"cores"`
	Memory string `json:"memory"`
	Kernel string `json:"kernel"`
	Go     string `json:"go"`
}

func describeMachine() machine {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return machine{cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH), runtime.NumCPU(),
		procField("/proc/meminfo", "MemTotal"), "Linux " + strings.TrimSpace(string(kernel)), runtime.Version()}
}

func newReport(o options, taken *results) *report {
	r := &report{Measures: []row{}, Reported: []row{}, Failures: taken.failures, Phase: o.phase.String(), Scale: o.scale}
	for _, m := range measures {
		if !slices.Contains(o.measures, m.name) {
			continue
		}
		next := row{Name: m.name, Goal: m.goal, What: m.what, Unit: m.unit, Figures: map[string]figure{}}
		for _, c := range contenders {
			source := m.name
			if c.peer() {
				source = cmp.Or(m.peersOf, m.name)
			}
			switch f := taken.figures[source][c]; {
			case f == nil:
			case len(f.Values) == 0:
				r.Failures = append(r.Failures, fmt.Sprintf("%s: %s: all %d samples were lost to false alarms", c, m.name, f.Errors))
			default:
				next.Figures[c.String()] = f.summarized()
			}
		}
		if next.Ratio, next.Against = m.compare(next.Figures, o.systems); m.goal > 0 {
			r.Measures = append(r.Measures, next)
		} else {
			r.Reported = append(r.Reported, next)
		}
	}
	return r
}

const (
	verdictMet    = "met"
	verdictMissed = "missed"
	verdictLoss   = "LOSS"
)

func (r row) verdict() string {
	switch {
	case r.Ratio > 0 && r.Ratio < 1:
		return verdictLoss
	case r.Ratio == 0 || r.Goal == 0:
		return ""
	case r.Ratio < r.Goal:
		return verdictMissed
	}
	return verdictMet
}

func (r *report) print(w io.Writer) {
	rows := slices.Concat(r.Measures, r.Reported)
	columns := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { return r.Figures[c.String()].Values != nil })
	})
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nmeasure\tunit\t")
	for _, c := range columns {
		fmt.Fprint(table, c, "\t")
	}
	fmt.Fprintln(table, "ratio\tgoal\t\tagainst")
	for _, row := range rows {
		fmt.Fprintf(table, "%s\t%s\t", row.Name, row.Unit)
		for _, c := range columns {
			fmt.Fprint(table, row.Figures[c.String()].cell(), "\t")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", times(row.Ratio), times(row.Goal), row.verdict(), row.Against)
	}
	table.Flush()
	fmt.Fprintf(w, "\nMedians ± half the range. A ratio above 1 is a win. %s\nThis took %d s. %s\n", suspectNote, r.Seconds, r.setting())
}

const suspectNote = "member-crash and member-freeze time Rollcall's suspect, which is advice, against the peers' expiry."

// setting says where and how the figures were taken.
func (r *report) setting() string {
	text := fmt.Sprintf("Three nodes and the load on %d cores (%s), loopback, fsync on.", r.Machine.Cores, r.Machine.CPU)
	if r.Scale != 1 {
		text += fmt.Sprintf(" Scaled to %g: not comparable.", r.Scale)
	}
	return text
}

func (f figure) cell() string {
	if len(f.Values) == 0 {
		return "-"
	}
	text := digits(f.Median)
	if len(f.Values) > 1 {
		text += fmt.Sprintf(" ±%.0f%%", 100*f.spread())
	}
	if f.Errors > 0 {
		text += fmt.Sprintf(" (%d errors)", f.Errors)
	}
	return text
}

// digits writes a number with three significant digits, or as a whole number if it has more.
func digits(x float64) string {
	if x >= 1000 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// times writes a ratio, rounded down so that a near miss does not read as its goal.
func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	step := math.Pow(10, math.Floor(math.Log10(ratio))-2)
	return digits(math.Floor(ratio/step+1e-9)*step) + "x"
}

func (r *report) save(dir string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(filepath.Join(dir, "bench.json"), append(text, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "bench.svg"), []byte(r.chart()), 0o644))
}
