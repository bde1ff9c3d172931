//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// Goals, for 1,000,000 items: announced in 5 s, in a new view in 2 s, 400 MiB a node, a restart in
// 3 s. During a snapshot or a new view, small writes keep a p99 of 25 ms, with no election and nobody suspect.
func BenchmarkAcceptItems(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		f := joinFleet(b, c, 100, client.Member{Group: "fleet"})
		term := status(b, f.reader).Term
		reportTime(b, "announce", announceAll(b, f, *itemCount))
		await(b, "snapshots to finish", func() bool { return !snapshotting(c) })
		reportMemory(b, c, "node-MiB")

		start := time.Now()
		view := openView(b, c.Client("view"))
		reportTime(b, "view", time.Since(start))
		if got := view.State().ItemCount(); got != *itemCount {
			b.Errorf("the view has %d items", got)
		}
		view.Close()
		runtime.GC()

		// The next view is another process's, so that this one's collector does not delay the writes.
		writes := startLoad(b, c, 1)
		start = time.Now()
		watcher := c.Spawn("watch", "watch", "--kind", "items")
		reportTimes(b, "write-in-view", 99, writes.latencies(b, start, watcher.AwaitLog("Watching").At))
		watcher.Kill()

		filler := register(b, f.reader.Conn(), "filler")
		await(b, "a snapshot to begin", func() bool {
			filler.churn(b, f.reader.Conn(), 200, 16_000)
			return snapshotting(c)
		})
		start = time.Now()
		await(b, "snapshots to finish", func() bool { return !snapshotting(c) })
		reportTime(b, "snapshot", time.Since(start))
		reportTimes(b, "write-in-snapshot", 99, writes.latencies(b, start, time.Now()))
		reportMemory(b, c, "node-later-MiB")
		writes.stop()
		reportHarm(b, f, term)

		follower := c.Running(c.Leader())[0]
		follower.Kill()
		start = time.Now()
		follower.Start()
		follower.AwaitReady()
		reportTime(b, "restart", time.Since(start))
		b.ReportMetric(float64(follower.Process().RSS()>>20), "restarted-MiB")
	})
}

// snapshotting reports whether any node is writing a snapshot.
func snapshotting(c *harness.Cluster) bool {
	return slices.ContainsFunc(c.Nodes, func(n *harness.Node) bool {
		unfinished, _ := filepath.Glob(filepath.Join(n.Dir, "*", "snapshot*.partial")) // The pattern is well formed.
		return len(unfinished) > 0
	})
}

func reportMemory(b *testing.B, c *harness.Cluster, name string) {
	most := 0
	for _, n := range c.Nodes {
		most = max(most, n.Process().RSS())
	}
	b.ReportMetric(float64(most>>20), name)
}

// latencies returns how long the writes took that were in flight between the two moments.
func (l *load) latencies(t testing.TB, from, to time.Time) (times []time.Duration) {
	l.awaitProgress(t)
	for _, w := range l.acked() {
		if w.acked.After(from) && w.sent.Before(to) {
			times = append(times, w.acked.Sub(w.sent))
		}
	}
	return times
}

// Goals: the next primary's command runs within 20 ms (p50) of an exit or a handover, and within
// the session timeout and 100 ms of a crash.
func BenchmarkAcceptNextPrimary(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		cl := c.Client("operator")
		view, runs := openView(b, cl), map[string]*harness.Process{}
		standBy := func() {
			id := fmt.Sprint("run-", len(runs))
			runs[id] = c.Spawn(id, "run", "--id", id, "--role", "job", "--", "sh", "-c", `echo "$$ token=$ROLLCALL_FENCING_TOKEN."; exec sleep 60`)
		}
		// primary waits for the command of a turn after the token's.
		primary := func(after uint64) (role *pb.Role, started harness.Line) {
			await(b, "the next primary", func() bool {
				role = view.Role("job")
				return role.GetPrimary() != "" && role.Token > after
			})
			return role, runs[role.Primary].AwaitOutput(fmt.Sprintf("token=%d.", role.Token))
		}
		standBy()
		standBy()
		for _, ending := range []struct {
			name   string
			rounds int
			cause  func(run *harness.Process, command int)
		}{
			{"handover", 15, func(*harness.Process, int) {
				_, err := pb.NewAdminClient(cl.Conn()).HandoverRole(patient(b), &pb.HandoverRoleRequest{Role: "job"})
				must(b, err)
			}},
			{"exit", 15, func(_ *harness.Process, command int) { must(b, syscall.Kill(command, syscall.SIGTERM)) }},
			{"crash", 2, func(run *harness.Process, _ int) { run.Signal(syscall.SIGKILL) }},
		} {
			var times []time.Duration
			for range ending.rounds {
				awaitCandidates(b, view, "job", 2)
				old, line := primary(0)
				command, err := strconv.Atoi(strings.Fields(line.Text)[0])
				must(b, err)
				time.Sleep(rand.N(beatInterval))
				start := time.Now()
				ending.cause(runs[old.Primary], command)
				_, line = primary(old.Token)
				if times = append(times, line.At.Sub(start)); ending.name != "handover" {
					standBy()
				}
			}
			reportTimes(b, ending.name, 50, times)
		}
	})
}

// Goal: with 100,000 roles over 100 members, a dead member's 1,000 are spread evenly within 100 ms of the verdict.
func BenchmarkAcceptManyRoles(b *testing.B) {
	measure(b, harness.Options{}, func(c *harness.Cluster) {
		s := loseAShardHolder(b, c, 100, 100_000)
		reportTime(b, "verdict-to-view", s.delay)
		b.ReportMetric(float64(s.fewest), "fewest-gained")
		b.ReportMetric(float64(s.most), "most-gained")
	})
}
