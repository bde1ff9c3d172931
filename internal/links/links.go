// Package links runs, on the leader, the tasks by which a cluster follows others: for each link a
// mirror, heartbeats and checkpoints.
//
// A task exists only while its switch is on. All that the tasks learn is committed, so a new leader
// goes on from the replicated state alone, and a task of older settings can commit nothing.
package links

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/leader"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// silenceLimit is how long the upstream may say nothing before the link is stale. It outlasts
	// an election there.
	silenceLimit = 3 * time.Second
	// A mirror that failed tries again after firstPause. One that does not fit waits longer each
	// time, up to lastPause, since every try may copy the upstream's whole record.
	firstPause = 500 * time.Millisecond
	lastPause  = time.Minute
	// busyPause is the wait before a command that the leader could not take is offered again.
	busyPause = 20 * time.Millisecond
)

// Config is what links need of their node.
type Config struct {
	Replica *replica.Replica
	// ClusterID returns this cluster's own, which no link may follow.
	ClusterID                    func() string
	Capacity                     *storepb.Capacity
	RequestTimeout, RetryBackoff time.Duration
	Logger                       *slog.Logger
}

// A Runner keeps the tasks of one spell as leader in step with the links' settings.
type Runner struct {
	Config
	raft leader.Raft
	wake chan struct{}
	// running belongs to Run.
	running map[string]*link
}

// NewRunner returns the Runner of a spell. Its Notice must be told of the spell's events.
func NewRunner(raft leader.Raft, config Config) *Runner {
	return &Runner{Config: config, raft: raft, wake: make(chan struct{}, 1), running: map[string]*link{}}
}

// Notice does not block.
func (r *Runner) Notice(e *pb.Event) {
	if e.Kind == pb.EventKind_EVENT_KIND_LINK {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// Run returns when the spell has ended, and with it every task.
func (r *Runner) Run() {
	for {
		r.reconcile()
		select {
		case <-r.wake:
		case <-r.raft.Context().Done():
			for _, l := range r.running {
				l.stop()
			}
			return
		}
	}
}

func (r *Runner) reconcile() {
	wanted := map[string]*link{}
	r.Replica.Read(func(m *membership.Machine) {
		for _, l := range m.State().Links() {
			wanted[l.Record.Name] = &link{Runner: r, settings: l.Record, credentials: m.LinkCredentials(l.Record.Name)}
		}
	})
	for name, l := range r.running {
		if next := wanted[name]; next != nil && next.settings.SettingsRevision == l.settings.SettingsRevision {
			delete(wanted, name)
		} else {
			l.stop()
			delete(r.running, name)
		}
	}
	for name, l := range wanted {
		r.running[name] = l
		l.start()
	}
}

// A link is the tasks of one link under one revision of its settings.
type link struct {
	*Runner
	settings    *pb.Link
	credentials *pb.LinkCredentials
	cancel      context.CancelFunc
	tasks       sync.WaitGroup
	// passed is the upstream revision up to which the mirror lacks nothing. Bookmarks move it, and
	// are not worth a log entry.
	passed atomic.Uint64
}

func (l *link) start() {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(l.raft.Context())
	if l.settings.Mirror {
		l.tasks.Go(func() { l.mirror(ctx) })
	}
	if l.settings.Heartbeats {
		l.tasks.Go(func() { l.heartbeats(ctx) })
	}
	if l.settings.Checkpoints && l.settings.Mirror { // A mirror that stands still needs no further ones.
		l.tasks.Go(func() { l.checkpoints(ctx) })
	}
}

func (l *link) stop() {
	l.cancel()
	l.tasks.Wait()
}

// stored returns the link's record and progress as they are committed now; nil if it is gone.
func (l *link) stored() (record *pb.Link, progress *pb.LinkProgress) {
	l.Replica.Read(func(m *membership.Machine) {
		stored := m.State().Link(l.settings.Name)
		record, progress = stored.Record, stored.Progress
	})
	return record, progress
}

// commit waits out a full queue, or a handover that may be called off.
func (l *link) commit(ctx context.Context, work *storepb.LinkWork) error {
	work.Name, work.SettingsRevision = l.settings.Name, l.settings.SettingsRevision
	for ctx.Err() == nil {
		_, err := leader.Apply(ctx, l.raft, &storepb.Command{Capacity: l.Capacity, Op: &storepb.Command_LinkWork{LinkWork: work}}, false)
		if !errors.Is(err, fault.Busy) && !errors.Is(err, fault.NotLeader) {
			return err
		}
		sleep.For(ctx, busyPause)
	}
	return ctx.Err()
}

// note commits what a task has found. If that fails, the task is about to end or finds it again.
func (l *link) note(ctx context.Context, work *storepb.LinkWork) {
	if err := l.commit(ctx, work); err != nil && ctx.Err() == nil {
		l.Logger.Debug("a link's state was not recorded", "link", l.settings.Name, "err", err)
	}
}

func (l *link) checkpoints(ctx context.Context) {
	for sleep.For(ctx, l.settings.CheckpointInterval.AsDuration()) {
		record, progress := l.stored()
		newest := membership.Translate(record.GetKeptCheckpoints(), progress.GetUpstreamRevision())
		if progress.GetCursor() != "" && newest.GetUpstreamRevision() != progress.UpstreamRevision {
			l.note(ctx, &storepb.LinkWork{Work: &storepb.LinkWork_Checkpoint{Checkpoint: true}})
		}
	}
}
