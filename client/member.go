package client

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Member describes a process that joins. Only the ID is required.
type Member struct {
	ID, Address, Group string
	Labels             map[string]string
	// SessionTimeout and HeartbeatInterval are the cluster's if zero.
	SessionTimeout, HeartbeatInterval time.Duration
	// NotReady keeps the member out of routing until SetReady.
	NotReady bool
}

// A Membership is a joined member. It beats until it leaves, is evicted, or its Client is closed.
// If its epoch ends meanwhile, it registers anew with its readiness, items and campaigns.
//
// Its writes take effect in the order in which they were made, and each at most once. One whose
// context ends before it was sent is dropped. One that was sent gives ErrUnknownOutcome, and is
// still carried through in the background.
type Membership struct {
	client      *Client
	member      Member
	incarnation string
	ctx         context.Context
	cancel      context.CancelCauseFunc
	epoch       atomic.Pointer[epoch]
	revision    atomic.Uint64
	writer      writer
	roles       roles
	pulse       pulse

	mu        sync.Mutex
	leaseEnd  time.Time
	positions map[string]int64
	// renewal is closed at the next renewal of the lease. It is nil while nobody waits for that.
	renewal chan struct{}
	// departing is set once the member must not act, or register, again.
	departing bool
}

// An epoch is one registration.
type epoch struct {
	number  uint64
	timeout time.Duration
	ctx     context.Context
	end     context.CancelCauseFunc
}

// Join registers a member; ctx bounds only that. It waits for absent controllers, and for the lease
// of a crashed predecessor with the same id. A living holder of the id gives ErrIDInUse, with its
// address, within a few seconds.
func (c *Client) Join(ctx context.Context, member Member) (*Membership, error) {
	member.Labels = maps.Clone(member.Labels)
	m := &Membership{client: c, member: member, incarnation: rand.Text()}
	m.writer.init(m)
	if err := membership.CheckRegistration(m.registration()); err != nil {
		return nil, err
	}
	m.ctx, m.cancel = context.WithCancelCause(c.tasks.ctx)
	if err := m.register(ctx); err != nil {
		m.finish(err)
		return nil, err
	}
	return m, nil
}

// ID is the member's id.
func (m *Membership) ID() string { return m.member.ID }

// Epoch is the revision of the latest registration.
func (m *Membership) Epoch() uint64 { return m.epoch.Load().number }

// Revision is that of the member's latest acknowledged write, for View.WaitFor.
func (m *Membership) Revision() uint64 { return m.revision.Load() }

// SessionTimeout is the timeout in force.
func (m *Membership) SessionTimeout() time.Duration { return m.epoch.Load().timeout }

// Lease is how much longer the member may act as itself; zero if it may not.
func (m *Membership) Lease() time.Duration { return max(0, time.Until(m.LeaseEnd())) }

// LeaseEnd is when the lease ends unless it is renewed, on the monotonic clock. The cluster does not
// declare the member dead before then.
func (m *Membership) LeaseEnd() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leaseEnd
}

// Done is closed when the membership is over for good.
func (m *Membership) Done() <-chan struct{} { return m.ctx.Done() }

// Err is nil until Done, and then matches ErrLeft, ErrEvicted or ErrClosed.
func (m *Membership) Err() error { return context.Cause(m.ctx) }

// SetReady puts the member into routing, or takes it out.
func (m *Membership) SetReady(ctx context.Context, ready bool) error {
	return m.writer.do(ctx, &job{run: func(w *writer) error { return w.setReady(ready, w.write) }})
}

// Drain takes the member out of routing, and has its roles handed over. It does not wait for that.
func (m *Membership) Drain(ctx context.Context) error {
	return m.writer.do(ctx, &job{run: func(w *writer) error { return w.setDraining(true, w.write) }})
}

// Undrain ends draining.
func (m *Membership) Undrain(ctx context.Context) error {
	return m.writer.do(ctx, &job{run: func(w *writer) error { return w.setDraining(false, w.write) }})
}

// SetPositions replaces the positions that beats report from now on, and does not block. The
// cluster keeps the last ones that it heard if there are none.
func (m *Membership) SetPositions(positions map[string]int64) error {
	if err := membership.CheckPositions(positions); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.positions = maps.Clone(positions)
	return m.Err()
}

func (m *Membership) latestPositions() map[string]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.positions
}

// Leave ends the Lead calls, waits for their functions to return, and then ends the epoch, which
// frees the id and the roles at once. If ctx ends first the member stops all the same, and the
// cluster lets it time out. A function that Lead runs must return, not call Leave.
func (m *Membership) Leave(ctx context.Context) error {
	if err := m.Err(); err != nil {
		if errors.Is(err, ErrLeft) {
			return nil
		}
		return err
	}
	defer m.finish(ErrLeft)
	select {
	case <-m.roles.close():
	case <-ctx.Done():
		return because(errors.New("the member cannot leave while a primary's function is running, and will time out"), ctx.Err())
	}
	err := m.writer.do(ctx, &job{anyEpoch: true, run: func(w *writer) error {
		m.mu.Lock()
		m.departing = true
		m.endLease()
		m.mu.Unlock()
		err := w.send(pb.Members_Leave_FullMethodName, new(pb.LeaveResponse), func(s stamp) proto.Message {
			return &pb.LeaveRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Positions: m.latestPositions()}
		})
		if err == nil || epochOver(err) {
			m.finish(ErrLeft)
		}
		return err
	}})
	if errors.Is(m.Err(), ErrLeft) {
		return nil
	}
	return err
}

// epochOver reports whether the error means that the member must register anew.
func epochOver(err error) bool {
	return errors.Is(err, fault.StaleEpoch) || errors.Is(err, fault.WrongIncarnation)
}

// renew extends the lease, because a request of the epoch that was sent at that time has been acknowledged.
func (m *Membership) renew(e *epoch, sent time.Time) {
	// This clock may run 1% slow while the leader's runs 1% fast.
	end := sent.Add(e.timeout - e.timeout/50)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.departing || e.ctx.Err() != nil || !end.After(m.leaseEnd) {
		return
	}
	if m.leaseEnd = end; m.renewal != nil {
		close(m.renewal)
		m.renewal = nil
	}
}

// awaitRenewal returns a channel that is closed when the lease is next extended.
func (m *Membership) awaitRenewal() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.renewal == nil {
		m.renewal = make(chan struct{})
	}
	return m.renewal
}

// endLease needs the mutex.
func (m *Membership) endLease() {
	if now := time.Now(); now.Before(m.leaseEnd) {
		m.leaseEnd = now
	}
}

// refused takes the cluster's word that the epoch is over, or the member evicted. It does not block.
func (m *Membership) refused(e *epoch, err error) {
	if errors.Is(err, fault.Evicted) {
		m.finish(err)
	}
	if !epochOver(err) {
		return
	}
	m.mu.Lock()
	news := e.ctx.Err() == nil && !m.departing
	if news {
		m.endLease()
		e.end(ErrRoleLost)
	}
	m.mu.Unlock()
	if news {
		m.log(slog.LevelWarn, "the member's epoch is over; it registers anew", "epoch", e.number, "err", err)
		m.writer.submit(&job{run: func(*writer) error { return nil }}) // A job begins by registering.
	}
}

// finish ends the membership for good.
func (m *Membership) finish(cause error) {
	m.cancel(cause)
	m.client.session.remove(m)
}

func (m *Membership) log(level slog.Level, message string, args ...any) {
	if logger := m.client.logger; logger.Enabled(m.ctx, level) {
		logger.Log(m.ctx, level, message, append([]any{"member", m.ID()}, args...)...)
	}
}
