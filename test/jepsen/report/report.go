// Package report writes what a run leaves behind: its history, a summary, and one page.
package report

import (
	"compress/gzip"
	_ "embed"
	"encoding/json"
	"errors"
	"html/template"
	"io"
	"os"
	"path/filepath"

	"github.com/rollcall/rollcall/test/jepsen/check"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

// The files in a run's directory.
const (
	PageFile    = "report.html"
	HistoryFile = "history.json.gz"
	summaryFile = "summary.json"
)

//go:embed report.html
var pageSource string

var page = template.Must(template.New("").Parse(pageSource))

// A Summary is a run in a few numbers.
type Summary struct {
	Seed uint64
	// Command repeats the run.
	Command string
	// Faults counts those that fired.
	Faults     int
	Operations map[history.Outcome]int
	Results    []check.Result
}

// Write writes a run's files.
func Write(dir string, seed uint64, command string, h *history.History, verdict *check.Verdict) error {
	summary := Summary{Seed: seed, Command: command, Operations: map[history.Outcome]int{}, Results: verdict.Results}
	for _, op := range h.Ops {
		summary.Operations[op.Outcome]++
	}
	for _, f := range h.Faults {
		if f.Fired {
			summary.Faults++
		}
	}
	return errors.Join(
		os.MkdirAll(dir, 0o755),
		create(filepath.Join(dir, summaryFile), func(w io.Writer) error { return json.NewEncoder(w).Encode(summary) }),
		create(filepath.Join(dir, HistoryFile), func(w io.Writer) error {
			packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
			return errors.Join(json.NewEncoder(packed).Encode(h), packed.Close())
		}),
		create(filepath.Join(dir, PageFile), func(w io.Writer) error {
			return page.Execute(w, map[string]any{"Summary": summary, "Verdict": verdict, "History": h, "Plot": plot(h),
				"OK": summary.Operations[history.OK], "Failed": summary.Operations[history.Failed], "Unknown": summary.Operations[history.Unknown]})
		}),
	)
}

func create(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// ReadSummary reads what Write left in a directory.
func ReadSummary(dir string) (summary Summary, err error) {
	data, err := os.ReadFile(filepath.Join(dir, summaryFile))
	if err == nil {
		err = json.Unmarshal(data, &summary)
	}
	return summary, err
}
