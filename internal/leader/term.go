// Package leader does all that only the leader does: it commits commands, notes and acknowledges
// beats, and proposes verdicts, digests and judgements. A Term lives as long as one spell as leader.
package leader

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// Raft is what a Term needs of a *raftnode.Leadership.
type Raft interface {
	Term() uint64
	Context() context.Context
	Propose(command []byte, urgent bool, done func(result any, err error))
	Confirm(ctx context.Context) error
}

// A Term is safe for concurrent use.
type Term struct {
	raft    Raft
	replica *replica.Replica
	log     *slog.Logger
	onEvent []func(*pb.Event)
	began   time.Time
	hold    time.Duration

	// watchWake and clerkWake each hold at most one pending signal.
	watchWake, clerkWake chan struct{}
	vacancies            atomic.Bool
	streams              atomic.Uint64

	// mu is taken after the replica's lock, never before.
	mu       sync.Mutex
	detector *membership.Detector
	// round is closed when the next round for beats has succeeded. It is nil while no beat waits.
	round chan struct{}
}

// Begin takes over the members of a replica that has applied all earlier terms. Call Run next.
// Each onEvent is told of the events of this term as they are applied, and must be quick.
func Begin(raft Raft, r *replica.Replica, config membership.DetectorConfig, log *slog.Logger, onEvent ...func(*pb.Event)) *Term {
	t := &Term{raft: raft, replica: r, log: log, onEvent: onEvent, began: time.Now(), watchWake: make(chan struct{}, 1), clerkWake: make(chan struct{}, 1)}
	r.Listen(t.applied, func(m *membership.Machine, contact time.Duration) {
		t.detector = membership.NewDetector(config, t.now())
		for standing := range m.Standings(contact) {
			t.detector.Inherit(standing)
		}
		t.hold = m.Hold()
		t.vacancies.Store(m.HasVacancies())
	})
	return t
}

// Run does the leader's duties until the spell ends. The announcement goes to the recent events.
// Behind reports, quickly, whether any node keeps new connections waiting.
func (t *Term) Run(announcement string, behind func() bool) {
	var duties sync.WaitGroup
	duties.Go(func() { t.watch(behind) })
	t.commit(&storepb.Command{Op: &storepb.Command_Note{Note: &pb.Event{Kind: pb.EventKind_EVENT_KIND_LEADER, Reason: announcement}}})
	t.clerk()
	duties.Wait()
	t.replica.Listen(nil, nil)
}

func (t *Term) now() time.Duration { return time.Since(t.began) }

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (t *Term) applied(m *membership.Machine, c *pb.Change) {
	if len(c.Members)+len(c.RemovedMembers) > 0 {
		t.mu.Lock()
		idle := t.detector.Idle()
		for _, gone := range c.RemovedMembers {
			t.detector.Forget(gone.Id)
		}
		for _, member := range c.Members {
			t.detector.Observe(t.now(), m.Standing(member, 0))
		}
		t.mu.Unlock()
		if idle {
			signal(t.watchWake)
		}
	}
	if len(c.Roles)+len(c.RemovedRoles) > 0 {
		t.vacancies.Store(m.HasVacancies())
	}
	for _, e := range c.Events {
		t.logEvent(e)
		for _, tell := range t.onEvent {
			tell(e)
		}
	}
}

// eventMessages has one fixed message for each kind, so that storms are limited kind by kind.
var eventMessages = func() map[pb.EventKind]string {
	messages := map[pb.EventKind]string{
		pb.EventKind_EVENT_KIND_GRANTED: "role granted", pb.EventKind_EVENT_KIND_VACATED: "role vacant",
		pb.EventKind_EVENT_KIND_HANDOVER: "role handover asked for", pb.EventKind_EVENT_KIND_ADMIN: "operator's action",
		pb.EventKind_EVENT_KIND_VOTERS: "voters changed", pb.EventKind_EVENT_KIND_LINK: "link changed",
	}
	for kind := pb.EventKind_EVENT_KIND_REGISTERED; kind <= pb.EventKind_EVENT_KIND_EVICTED; kind++ {
		messages[kind] = "member " + strings.ToLower(strings.TrimPrefix(kind.String(), "EVENT_KIND_"))
	}
	return messages
}()

func (t *Term) logEvent(e *pb.Event) {
	message, logged := eventMessages[e.Kind]
	if !logged {
		return
	}
	attrs := append(make([]slog.Attr, 0, 5), slog.Uint64("revision", e.Revision))
	for _, a := range [...]slog.Attr{slog.String("member", e.MemberId), slog.String("role", e.Role), slog.String("reason", e.Reason), slog.String("actor", e.Actor)} {
		if a.Value.String() != "" {
			attrs = append(attrs, a)
		}
	}
	t.log.LogAttrs(context.Background(), slog.LevelInfo, message, attrs...)
}
