//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// Each benchmark runs one whole scenario, whatever b.N is, and reports figures of its own. Run them
// with -benchtime=1x.

var (
	itemCount  = flag.Int("items", 1_000_000, "how many items BenchmarkAcceptItems announces")
	saturation = flag.Duration("saturation", 5*time.Minute, "how long BenchmarkSaturation lasts")
)

// measure runs a scenario on a new cluster with default settings.
func measure(b *testing.B, options harness.Options, run func(c *harness.Cluster)) {
	run(harness.New(b, options))
	b.ReportMetric(0, "ns/op")
}

func reportTime(b *testing.B, name string, d time.Duration) {
	b.ReportMetric(float64(d)/float64(time.Millisecond), name+"-ms")
}

// reportTimes reports a percentile and the maximum.
func reportTimes(b *testing.B, name string, percentile int, times []time.Duration) {
	if len(times) == 0 {
		b.Fatalf("no times for %s", name)
	}
	slices.Sort(times)
	reportTime(b, fmt.Sprintf("%s-p%d", name, percentile), times[len(times)*percentile/100])
	reportTime(b, name+"-max", times[len(times)-1])
}

func reportHarm(b *testing.B, f *fleet, termsBefore uint64) {
	died, suspected := f.harm(b)
	b.ReportMetric(float64(died), "died")
	b.ReportMetric(float64(suspected), "suspected")
	b.ReportMetric(float64(status(b, f.reader).Term-termsBefore), "extra-terms")
	if died+suspected > 0 {
		b.Log(f.verdicts(b))
	}
}

// Goals: suspect within 20 ms (p50) of a kill, and within three beats and 30 ms of a stop; dead no
// sooner than the timeout after the last beat, and at most 100 ms later.
func BenchmarkAcceptMemberLoss(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		view, watcher := openView(b, c.Client("view")), watch(c)
		var ids []string
		for name, signal := range map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGSTOP} {
			var times []time.Duration
			for i := range 9 {
				id := fmt.Sprint(name, "-", i)
				p := runMember(b, c, view, id)
				time.Sleep(rand.N(beatInterval))
				start := time.Now()
				p.Signal(signal)
				_, shown := awaitVerdict(b, watcher, id, suspect)
				times, ids = append(times, shown.Sub(start)), append(ids, id)
			}
			reportTimes(b, name+"-to-suspect", 50, times)
		}
		var overdue []time.Duration
		for _, id := range ids {
			record, shown := awaitVerdict(b, watcher, id, dead)
			overdue = append(overdue, shown.Sub(record.LastHeard.AsTime())-sessionTimeout)
		}
		reportTimes(b, "timeout-to-dead", 50, overdue)
		if reportTime(b, "timeout-to-dead-min", overdue[0]); overdue[0] < 0 {
			b.Errorf("a member was dead %v early", -overdue[0])
		}
	})
}

// Goals: the next write within 50 ms (p50) of a kill, and within the leader timeout and 50 ms of a
// stop, with none of 200 members suspect.
func BenchmarkAcceptLeaderLoss(b *testing.B) {
	for _, loss := range leaderLosses {
		b.Run(loss.name, func(b *testing.B) {
			measure(b, harness.Options{}, func(c *harness.Cluster) {
				const rounds = 7
				f, writes := joinFleet(b, c, 200, client.Member{Group: "fleet"}), startLoad(b, c, 1)
				term := status(b, f.reader).Term
				var gaps []time.Duration
				for range rounds {
					old, start := c.Leader(), time.Now()
					loss.cause(old)
					time.Sleep(graceOver)
					writes.awaitProgress(b)
					gaps = append(gaps, writes.longestGap(start))
					loss.cease(old)
					old.AwaitReady()
					c.AwaitVoters(c.Nodes...)
				}
				writes.finish(b)
				reportTimes(b, "to-next-write", 50, gaps)
				reportHarm(b, f, term+rounds)
			})
		})
	}
}

// Goal: no election and no death while other processes keep every core busy.
func BenchmarkSaturation(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		f, writes := joinFleet(b, c, 200, client.Member{Group: "fleet"}), startLoad(b, c, 1)
		term, start := status(b, f.reader).Term, time.Now()
		spin := fmt.Sprintf("ulimit -t %d; while :; do :; done", int(saturation.Seconds())+1)
		for range 4 * runtime.NumCPU() {
			defer harness.Start(b, harness.Command{Name: "spinner", Args: []string{"sh", "-c", spin}}).Kill()
		}
		time.Sleep(*saturation)
		writes.finish(b)
		reportTime(b, "longest-write-gap", writes.longestGap(start))
		reportHarm(b, f, term)
	})
}

// Goal: with 256 callers, the coalescing client has twice the rate of unary calls to the leader.
func BenchmarkAcceptCoalescing(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		coalesced, unary, ctx := c.Client("callers").Conn(), c.Leader().Conn(), patient(b)
		m := register(b, unary, "writer")
		rate := func(conn grpc.ClientConnInterface, call func(grpc.ClientConnInterface, string) error) float64 {
			var calls atomic.Int64
			start := time.Now()
			inParallel(b, callers, callers, func(i int) (err error) {
				for key := strconv.Itoa(i); err == nil && time.Since(start) < 2*time.Second; calls.Add(1) {
					err = call(conn, key)
				}
				return err
			})
			return float64(calls.Load()) / time.Since(start).Seconds()
		}
		var serial atomic.Int64
		for name, call := range map[string]func(grpc.ClientConnInterface, string) error{
			"writes": func(conn grpc.ClientConnInterface, key string) error {
				_, err := m.put(ctx, conn, key, strconv.FormatInt(serial.Add(1), 10))
				return err
			},
			"reads": func(conn grpc.ClientConnInterface, _ string) error {
				_, err := pb.NewClusterClient(conn).GetMember(ctx, &pb.GetMemberRequest{Id: m.id})
				return err
			},
		} {
			slow, fast := rate(unary, call), rate(coalesced, call)
			b.ReportMetric(slow, name+"-unary/s")
			b.ReportMetric(fast, name+"-coalesced/s")
			b.ReportMetric(fast/slow, name+"-ratio")
		}
	})
}

// Goal: no gap of 100 ms between writes while a cluster goes from 1 voter to 3, 5 and 3.
func BenchmarkAcceptVoterChanges(b *testing.B) {
	measure(b, harness.Options{Voters: 1}, func(c *harness.Cluster) { reportTime(b, "longest-write-gap", outgrow(b, c)) })
}

// Goal: a leader's death costs none of 50,000 members its epoch or its items.
func BenchmarkAcceptLargeFleet(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		const timeout = 20 * time.Second
		start := time.Now()
		f := joinFleet(b, c, 50_000, client.Member{Group: "fleet", SessionTimeout: timeout})
		reportTime(b, "join", time.Since(start))
		reportTime(b, "announce", announceAll(b, f, *itemCount))
		writes := startLoad(b, c, 1)
		f.harm(b) // Every member has begun to beat.
		old, term := c.Leader(), status(b, f.reader).Term
		b.ReportMetric(float64(old.Process().RSS()>>20), "leader-MiB")
		start = time.Now()
		old.Kill()
		time.Sleep(timeout + graceOver)
		writes.finish(b)
		reportTime(b, "longest-write-gap", writes.longestGap(start))
		reportHarm(b, f, term+1)
		if got := status(b, f.reader).Items; got < uint64(*itemCount/len(f.members)*len(f.members)) {
			b.Errorf("%d items are left", got)
		}
	})
}
