//go:build linux

// Package churn checks that a cluster's use of memory, goroutines, files and disk levels off while
// members, readers and connections come and go under ever new names. "make churn" runs it.
package churn

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

var (
	length    = flag.Duration("churn", 30*time.Minute, "how long the churn lasts; two minutes at least")
	speedup   = flag.Int("speedup", 1, "how many times as many members, readers and connections come and go, from 1 to 20")
	retention = flag.Duration("retention", 5*time.Second, "the nodes' --retention; one longer than the run makes a leak to try the check on")
)

func TestMain(m *testing.M) { harness.Main(m) }

func BenchmarkChurn(b *testing.B) {
	if *length < 2*time.Minute || *speedup < 1 || *speedup > 20 {
		b.Fatal("the churn must last 2m or more, for the log to be trimmed in each third of it, at a speedup from 1 to 20")
	}
	c := harness.New(b, harness.Options{Observers: 1, Flags: []string{"--retention", retention.String(), "--feed-bytes", "1048576", "--pprof"}})
	w := newWorld(b, c)
	harness.Must(b, w.fillEvents(b.Context()))

	ctx, stop := context.WithTimeout(b.Context(), *length)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	activities := w.activities(*length, *speedup)
	for _, a := range activities {
		running.Go(func() { a.run(ctx) })
	}
	all := watch(ctx, b, c)
	running.Wait()

	fmt.Print("\n", table(all), "\n")
	for _, a := range activities {
		fmt.Printf("%s: %d done, %d failed\n", a.name, a.done, a.failed)
		// A change of leader may cut off a few calls.
		if a.done == 0 || a.failed*20 > a.done {
			b.Errorf("%s: too little of it worked; the last error was: %v", a.name, a.lastErr)
		}
	}
	for _, kind := range []string{"left", "suspect", "dead", "granted", "leader"} {
		count := 0.0
		for _, n := range c.Nodes {
			count += scrape(b, n)(fmt.Sprintf("rollcall_events_total{kind=%q}", kind))
		}
		if fmt.Printf("%s events: %.0f\n", kind, count); count < 2 {
			b.Errorf("the churn caused %v %s events", count, kind)
		}
	}
	for _, s := range all {
		if err := levelsOff(s.values, s.slack); err != nil {
			b.Errorf("%s of %s does not level off: %v", s.name, s.node.Name, err)
		}
	}
}
