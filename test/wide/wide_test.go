//go:build linux

// Package wide times each feature through each interface, on real processes, at several sizes, so
// that whatever grows faster than its job stands out. "make wide" runs it.
package wide

import (
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

var (
	sizes  = flag.String("sizes", "10,5000,50000", "numbers of members, 10 at least")
	shapes = flag.String("shapes", "even,skewed", "shapes of the record")
	secure = flag.String("tls", "false,true", "whether the cluster has TLS")
	only   = flag.String("only", "", "regular expression that chooses features by name")
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must

// A trial uses a feature once, fails the benchmark unless the answer is right, and returns the time
// that the use alone took.
type trial func() time.Duration

// A feature has a trial for each way in which it can be used.
type feature struct {
	name string
	ways ways
}

type ways map[way]trial

// suites list the features. Those that disturb the cluster come last.
var suites = []func(*site) []feature{reads, feeds, pages, writes, dashboard, operations}

func BenchmarkWide(b *testing.B) {
	chosen, err := regexp.Compile(*only)
	must(b, err)
	var tables []*table
	for shape := range strings.SplitSeq(*shapes, ",") {
		for tls := range strings.SplitSeq(*secure, ",") {
			t := &table{title: fmt.Sprintf("%s record, TLS %s: milliseconds at %s members", shape, tls, strings.ReplaceAll(*sizes, ",", " / "))}
			tables = append(tables, t)
			for size := range strings.SplitSeq(*sizes, ",") {
				b.Run(fmt.Sprintf("%s/tls=%s/%s", shape, tls, size), func(b *testing.B) {
					members, err := strconv.Atoi(size)
					must(b, err)
					withTLS, err := strconv.ParseBool(tls)
					must(b, err)
					measure(newSite(b, newRecord(b, shape, members), withTLS), chosen, t)
				})
			}
		}
	}
	if !b.Failed() {
		for _, t := range tables {
			fmt.Print("\n", t)
		}
	}
}

func measure(s *site, chosen *regexp.Regexp, t *table) {
	for _, suite := range suites {
		for _, f := range suite(s) {
			for _, w := range allWays {
				if try := f.ways[w]; try != nil && chosen.MatchString(f.name) {
					s.doing = fmt.Sprintf("%s by %s", f.name, w)
					t.add(f.name, w, median(try))
				}
			}
		}
	}
	s.doing = ""
	s.ReportMetric(0, "ns/op")
}

// median repeats a trial for a moment, and three times unless it is very slow.
func median(try trial) time.Duration {
	const moment, long = 40 * time.Millisecond, time.Second
	var times []time.Duration
	for start := time.Now(); time.Since(start) < moment || len(times) < 3 && time.Since(start) < long; {
		times = append(times, try())
	}
	if slices.Sort(times); times[0] > moment {
		runtime.GC() // Collecting large answers would disturb the next timing.
	}
	return times[(len(times)-1)/2]
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}
