//go:build linux

package churn

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

const (
	mib            = 1 << 20
	sampleInterval = time.Second
)

// A measure is something that a node must not use ever more of. Its slack is the rise that is noise.
type measure struct {
	name  string
	slack float64
	read  func(n *harness.Node, metric func(string) float64) float64
}

var measures = []measure{
	{"RSS, MiB", 3, fromMetric("process_resident_memory_bytes", mib)},
	{"heap, MiB", 2, fromMetric("go_memstats_heap_alloc_bytes", mib)},
	{"goroutines", 10, fromMetric("go_goroutines", 1)},
	{"open files", 5, fromMetric("process_open_fds", 1)},
	// The log is trimmed by segments of 8 MiB, out of step with the snapshots.
	{"data directory, MiB", 10, func(n *harness.Node, _ func(string) float64) float64 { return diskUse(n.Dir) / mib }},
}

func fromMetric(name string, unit float64) func(*harness.Node, func(string) float64) float64 {
	return func(_ *harness.Node, metric func(string) float64) float64 { return metric(name) / unit }
}

// A series is one measure of one node over the run.
type series struct {
	measure
	node   *harness.Node
	values []float64
}

// watch samples every node until ctx ends.
func watch(ctx context.Context, t testing.TB, c *harness.Cluster) (all []*series) {
	for _, m := range measures {
		for _, n := range c.Nodes {
			all = append(all, &series{measure: m, node: n})
		}
	}
	for ticks := time.Tick(sampleInterval); ctx.Err() == nil; <-ticks {
		scraped := map[*harness.Node]func(string) float64{}
		for _, n := range c.Nodes {
			scraped[n] = scrape(t, n)
		}
		for _, s := range all {
			s.values = append(s.values, s.read(s.node, scraped[s.node]))
		}
	}
	return all
}

var scraper = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableCompression: true}}

// scrape reads a node's metrics, and returns a function that looks one up.
func scrape(t testing.TB, n *harness.Node) func(string) float64 {
	response, err := scraper.Get(n.URL("/metrics"))
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return func(name string) (value float64) {
		_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
		if _, err := fmt.Sscan(rest, &value); err != nil {
			t.Fatalf("%s of %s: %v", name, n.Name, err)
		}
		return value
	}
}

// diskUse counts blocks, since the log's files begin as holes. Files may go while it walks.
func diskUse(dir string) (bytes float64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if stat := new(syscall.Stat_t); syscall.Lstat(path, stat) == nil {
			bytes += float64(stat.Blocks) * 512
		}
		return nil
	})
	return bytes
}

// table gives, as Markdown, the lowest and highest value in each sixth of the run.
func table(all []*series) string {
	var text strings.Builder
	text.WriteString("| lowest to highest in sixth | node | 1 | 2 | 3 | 4 | 5 | 6 |\n" + strings.Repeat("|---", 8) + "|\n")
	for _, s := range all {
		fmt.Fprintf(&text, "| %s | %d |", s.name, s.node.ID)
		for i := range 6 {
			fmt.Fprintf(&text, " %.0f to %.0f |", slices.Min(part(s.values, i, 6)), slices.Max(part(s.values, i, 6)))
		}
		text.WriteString("\n")
	}
	return text.String()
}
