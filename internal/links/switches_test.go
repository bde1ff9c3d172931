package links_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

type switches struct{ mirror, heartbeats, checkpoints bool }

// quietTime is many intervals, in which a task that should not exist would have written.
const quietTime = 100 * time.Millisecond

func TestEightSettings(t *testing.T) {
	upstream := rollcalltest.Start(t)
	for bits := range 8 {
		s := switches{bits&4 != 0, bits&2 != 0, bits&1 != 0}
		t.Run(fmt.Sprintf("%+v", s), func(t *testing.T) {
			t.Parallel()
			q, member := newQuorum(t), join(t, upstream, fmt.Sprint("m", bits), "g")
			set := func(s switches) {
				q.set(&pb.SetLinkRequest{Name: "up", Upstream: upstream.Addr(), Mirror: &s.mirror, Heartbeats: &s.heartbeats, Checkpoints: &s.checkpoints,
					HeartbeatInterval: often, CheckpointInterval: often})
			}
			for _, phase := range []struct {
				name  string
				enter func()
				want  switches
			}{
				{"at first", func() { set(s) }, s},
				{"all on", func() { set(switches{true, true, true}) }, switches{true, true, true}},
				{"all off", func() { set(switches{}) }, switches{}},
				{"set again", func() { set(s) }, s},
				{"after a failover", q.failOver, s},
				{"after a restart", q.restart, s},
			} {
				phase.enter()
				wantTasks(t, q, member, phase.name, phase.want)
			}
			if sets := q.count("other"); sets != 4 {
				t.Errorf("%d entries are no task's, want the 4 that set the link", sets)
			}
		})
	}
}

func wantTasks(t *testing.T, q *quorum, member *client.Membership, phase string, s switches) {
	t.Helper()
	tasks := map[string]bool{"mirror": s.mirror, "heartbeats": s.heartbeats, "checkpoints": s.checkpoints && s.mirror}
	settled := func() bool {
		for task, on := range tasks {
			if count := q.goroutines("links.(*link)." + task + "+"); on && count != 1 || !on && count != 0 {
				return false
			}
		}
		// A connection has goroutines too. With no task, the Runner's own is the only one.
		return s.mirror || s.heartbeats || q.goroutines("") == 1
	}
	await(t, phase+", exactly the tasks that are on", settled)
	before := map[string]int{}
	for task := range tasks {
		before[task] = q.count(task)
	}
	for task, on := range tasks {
		await(t, phase+", an entry of the "+task, func() bool {
			must(t, member.Announce(t.Context(), client.Item{Key: "key", Value: time.Now().String()}))
			return !on || q.count(task) > before[task]
		})
	}
	time.Sleep(quietTime)
	for task, on := range tasks {
		if written := q.count(task) - before[task]; !on && written != 0 {
			t.Errorf("%s: with the %s off, it wrote %d entries", phase, task, written)
		}
	}
	await(t, phase+", the same tasks still", settled)
	if !s.checkpoints && len(q.link().Record.KeptCheckpoints) > 0 {
		t.Errorf("%s: checkpoints are kept, though they are off", phase)
	}
}

func TestIdleMirrorAndCheckpointsWriteNothing(t *testing.T) {
	t.Parallel()
	q := newQuorum(t)
	q.set(&pb.SetLinkRequest{Name: "up", Upstream: rollcalltest.Start(t).Addr(), Groups: []string{"empty"}, Heartbeats: new(false), CheckpointInterval: often})
	await(t, "the mirror", func() bool { return !q.link().Stale() })
	time.Sleep(12 * quietTime) // Two bookmarks.
	if mirror, checkpoints := q.count("mirror"), q.count("checkpoints"); mirror != 2 || checkpoints != 0 {
		t.Errorf("the mirror wrote %d entries, want its load and its state; checkpoints wrote %d", mirror, checkpoints)
	}
}
