// Package leader does all that only the leader does: it commits commands, notes and acknowledges
// beats, and proposes verdicts, digests and judgements. A Term lives as long as one spell as leader.
package leader

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

// busyRetry is the retry hint that goes with a full write queue.
const busyRetry = 50 * time.Millisecond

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
func Begin(raft Raft, r *replica.Replica, config membership.DetectorConfig, log *slog.Logger) *Term {
	t := &Term{raft: raft, replica: r, log: log, began: time.Now(), watchWake: make(chan struct{}, 1), clerkWake: make(chan struct{}, 1)}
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

// Run does the leader's duties until the spell ends. The line goes to the recent events.
func (t *Term) Run(announcement string) {
	var duties sync.WaitGroup
	duties.Go(t.watch)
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
	}
}

// eventMessages has one fixed message for each kind, so that storms are limited kind by kind.
var eventMessages = func() map[pb.EventKind]string {
	messages := map[pb.EventKind]string{
		pb.EventKind_EVENT_KIND_GRANTED: "role granted", pb.EventKind_EVENT_KIND_VACATED: "role vacant",
		pb.EventKind_EVENT_KIND_HANDOVER: "role handover asked for", pb.EventKind_EVENT_KIND_ADMIN: "operator's action",
		pb.EventKind_EVENT_KIND_VOTERS: "voters changed",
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

type answer struct {
	result any
	err    error
}

// Apply stamps a command with the time, commits it, and returns its result. A refusal is an error.
// Urgent commands overtake the others, and have a queue of their own.
func (t *Term) Apply(ctx context.Context, c *storepb.Command, urgent bool) (*membership.Result, error) {
	c.Time = time.Now().UnixNano()
	encoded, err := proto.Marshal(c)
	if err != nil {
		return nil, fault.Invalid.Errorf("the request cannot be stored: %v", err)
	}
	answered := make(chan answer, 1)
	t.raft.Propose(encoded, urgent, func(result any, err error) { answered <- answer{result, err} })
	select {
	case a := <-answered:
		if a.err != nil {
			return nil, Fault(a.err)
		}
		result := a.result.(*membership.Result)
		if result.Err != nil {
			refusal := *result.Err // The original may be the stored result of a numbered write.
			return nil, &refusal
		}
		return result, nil
	case <-ctx.Done():
		return nil, fault.UnknownOutcome.Errorf("the write was not committed in time, and may yet be: the quorum is slow or lost")
	}
}

// raftFaults gives the reason for each of raftnode's errors. An unknown outcome comes first,
// since it may wrap another.
var raftFaults = []struct {
	err    error
	reason fault.Reason
}{
	{raftnode.ErrUnknownOutcome, fault.UnknownOutcome},
	{raftnode.ErrNotLeader, fault.NotLeader},
	{raftnode.ErrNoLeader, fault.NoQuorum},
	{raftnode.ErrClosed, fault.Unreachable},
	{raftnode.ErrBusy, fault.Busy},
	{raftnode.ErrTooLarge, fault.TooLarge},
	{raftnode.ErrConfigurationChanged, fault.Conflict},
	{raftnode.ErrNoSuccessor, fault.Conflict},
}

// Fault returns any error, raftnode's included, as callers should see it.
func Fault(err error) *fault.Error {
	if _, ours := errors.AsType[*fault.Error](err); !ours {
		for _, row := range raftFaults {
			if errors.Is(err, row.err) {
				e := row.reason.Errorf("%v", err)
				if row.reason == fault.Busy {
					e.RetryAfter = busyRetry
				}
				return e
			}
		}
	}
	return fault.From(err)
}
