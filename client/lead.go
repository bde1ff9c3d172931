package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A LeadOption sets a term of a candidacy.
type LeadOption func(*leadTerms)

type leadTerms struct {
	priority int32
	position string
	maxLag   int64
	margin   time.Duration
}

// Priority makes the member win a free role over candidates with a lower one. It displaces nobody.
func Priority(priority int32) LeadOption {
	return func(t *leadTerms) { t.priority = priority }
}

// MaxLag lets the member win only while its position, from SetPositions, is within lag of the
// highest known for the role. All candidates must name the same position.
func MaxLag(position string, lag int64) LeadOption {
	return func(t *leadTerms) { t.position, t.maxLag = position, lag }
}

// StopMargin ends the primary's context this long before its lease ends, which is the time that
// it has to stop in. If zero, it is a tenth of the session timeout.
func StopMargin(margin time.Duration) LeadOption {
	return func(t *leadTerms) { t.margin = margin }
}

// Lead stands for a role, and runs fn on the caller's goroutine whenever the member is its primary.
//
// The context of fn ends, with one of these as its [context.Cause], and fn must then return:
//   - ErrLeaseEnding: the lease was not renewed in time, by this process's own clock.
//   - ErrHandover: the role is wanted elsewhere. It is passed on once fn has returned.
//   - ErrRoleLost: the member's epoch is over.
//
// After those, Lead ignores fn's result, goes on standing, and runs fn again when the lease or the
// role comes back. When fn returns by itself, Lead resigns and returns its error. When ctx or the
// membership ends, Lead waits for fn, resigns, and returns why.
func (m *Membership) Lead(ctx context.Context, role string, fn func(ctx context.Context, token uint64) error, options ...LeadOption) error {
	c := &candidacy{member: m, role: role, fn: fn, wake: make(chan struct{}, 1)}
	for _, option := range options {
		option(&c.leadTerms)
	}
	if err := c.check(); err != nil {
		return err
	}
	standing, cancel := endingWith(ctx, m.ctx)
	defer cancel()
	standing, c.quit = context.WithCancelCause(standing)
	defer c.quit(nil)
	if err := m.roles.enter(c); err != nil {
		return err
	}
	defer m.roles.exit(c)
	defer c.withdraw(ctx)
	return c.stand(standing)
}

// SetRoleData writes a role's durable value. It gives ErrStaleToken unless the member holds the
// role with that token.
func (m *Membership) SetRoleData(ctx context.Context, role string, token uint64, data string) error {
	if err := membership.CheckRoleData(role, data); err != nil {
		return err
	}
	return m.writer.do(ctx, &job{anyEpoch: true, run: func(w *writer) error {
		err := w.send(pb.Members_SetRoleData_FullMethodName, new(pb.SetRoleDataResponse), func(s stamp) proto.Message {
			return &pb.SetRoleDataRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence, Role: role, Token: token, Data: data}
		})
		if epochOver(err) {
			return because(fault.StaleToken.Errorf("member %q no longer holds role %q", m.ID(), role), err)
		}
		return err
	}})
}

// A candidacy is one call of Lead.
type candidacy struct {
	leadTerms
	member *Membership
	role   string
	fn     func(context.Context, uint64) error
	quit   context.CancelCauseFunc
	wake   chan struct{}

	mu sync.Mutex
	// epoch is the one in which the member has campaigned, and floor the lowest token of that
	// campaign that it has not given up.
	epoch *epoch
	floor uint64
	// latest is the newest grant to the member that it has heard of. The feed may tell of one
	// before the campaign is answered, or after it was given up.
	latest grant
	// interrupt ends the running function's context.
	interrupt context.CancelCauseFunc
}

type grant struct {
	epoch, token uint64
	handover     bool
}

func (c *candidacy) check() error {
	timeout, interval := c.member.SessionTimeout(), c.member.client.session.intervalOf(c.member)
	c.margin = cmp.Or(c.margin, timeout/10)
	if most := timeout - timeout/50 - interval*3/2; c.margin < 0 || c.margin > most {
		return fault.Invalid.Errorf("the stop margin is %v; with a session timeout of %v and a beat every %v it must be from 0 to %v, so shorten it or lengthen the timeout",
			c.margin, timeout, interval, most)
	}
	if c.fn == nil {
		return fault.Invalid.Errorf("the function to run as primary is nil")
	}
	return membership.CheckCampaign(&pb.CampaignRequest{Role: c.role, Position: c.position, MaxLag: c.maxLag})
}

// granted takes word of a grant. Of two words on one token, the feed's counts.
func (c *candidacy) granted(g grant, fromFeed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g.token < c.latest.token || g.token == c.latest.token && !fromFeed {
		return
	}
	if c.latest = g; g.handover && c.interrupt != nil {
		c.interrupt(ErrHandover)
	}
	signal(c.wake)
}

// standing returns the running epoch in which the member has campaigned, and the grant that it holds.
func (c *candidacy) standing() (*epoch, grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.epoch == nil || c.epoch.ctx.Err() != nil:
		return nil, grant{}
	case c.latest.epoch != c.epoch.number || c.latest.token < c.floor:
		return c.epoch, grant{}
	}
	return c.epoch, c.latest
}

func (c *candidacy) stand(ctx context.Context) error {
	for ctx.Err() == nil {
		var err error
		var renewal <-chan struct{}
		switch e, g := c.standing(); {
		case e == nil:
			err = c.campaign(ctx)
		case g.handover:
			err = c.handOver(ctx, g.token)
		case g.token != 0 && c.timeLeft() > 0:
			if finished, err := c.serve(ctx, e, g); finished {
				return err
			}
		default:
			if g.token != 0 {
				if renewal = c.member.awaitRenewal(); c.timeLeft() > 0 {
					continue
				}
			}
			select {
			case <-c.wake:
			case <-renewal:
			case <-e.ctx.Done():
			case <-ctx.Done():
			}
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// timeLeft is how much longer the function may run unless the lease is renewed.
func (c *candidacy) timeLeft() time.Duration { return time.Until(c.member.LeaseEnd()) - c.margin }

func (c *candidacy) campaign(ctx context.Context) error {
	return c.member.writer.do(ctx, &job{run: func(w *writer) error {
		var answer pb.CampaignResponse
		if err := w.write(pb.Members_Campaign_FullMethodName, &answer, func(s stamp) proto.Message {
			return &pb.CampaignRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence,
				Role: c.role, Priority: c.priority, Position: c.position, MaxLag: c.maxLag}
		}); err != nil {
			return err
		}
		e := c.member.epoch.Load()
		c.mu.Lock()
		c.epoch, c.floor = e, cmp.Or(answer.Token, answer.Revision+1)
		c.mu.Unlock()
		c.granted(grant{epoch: e.number, token: answer.Token}, false)
		return nil
	}})
}

// resignation gives up the grant with the token and stays a candidate, or with no token gives up all.
func (c *candidacy) resignation(s stamp, token uint64) proto.Message {
	return &pb.ResignRequest{Id: s.id, Epoch: s.epoch, Incarnation: s.incarnation, Sequence: s.sequence,
		Role: c.role, Token: token, StayCandidate: token != 0, Positions: c.member.latestPositions()}
}

func (c *candidacy) resign(ctx context.Context, token uint64) error {
	return c.member.writer.do(ctx, &job{anyEpoch: true, firm: true, run: func(w *writer) error {
		return w.send(pb.Members_Resign_FullMethodName, new(pb.ResignResponse), func(s stamp) proto.Message { return c.resignation(s, token) })
	}})
}

func (c *candidacy) handOver(ctx context.Context, token uint64) error {
	c.mu.Lock()
	c.floor = token + 1
	c.mu.Unlock()
	if err := c.resign(ctx, token); !epochOver(err) && !errors.Is(err, fault.StaleToken) {
		return err
	}
	return nil
}

// withdraw ends the candidacy once the function has returned. If the controllers are away, the
// writer goes on with it after Lead has returned.
func (c *candidacy) withdraw(ctx context.Context) {
	m := c.member
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.client.requestTimeout)
	defer cancel()
	if m.roles.closing() {
		return // Leaving gives up every role in one step.
	}
	err := c.resign(ctx, 0)
	if errors.Is(err, fault.Evicted) {
		// The writer has stopped, but the successor need not wait for this member's lease.
		err = m.client.finder.invoke(ctx, call{method: pb.Members_Resign_FullMethodName, response: new(pb.ResignResponse),
			request: c.resignation(stamp{id: m.ID(), incarnation: m.incarnation, epoch: m.Epoch()}, 0)})
	}
	if err != nil {
		m.log(slog.LevelDebug, "a resignation was not acknowledged", "role", c.role, "err", err)
	}
}

// serve runs the function once, and reports whether Lead is finished with its result.
func (c *candidacy) serve(standing context.Context, e *epoch, g grant) (finished bool, err error) {
	ctx, interrupt := context.WithCancelCause(standing)
	defer interrupt(nil)
	c.setInterrupt(interrupt)
	defer c.setInterrupt(nil)
	if _, now := c.standing(); now != g {
		return false, nil
	}
	turn := &turn{Context: ctx, candidacy: c, epoch: e, interrupt: interrupt}
	if turn.Err() != nil {
		return false, nil
	}
	defer context.AfterFunc(e.ctx, turn.check)()
	var guard sync.WaitGroup
	guard.Go(func() {
		for sleep.For(ctx, c.timeLeft()) {
			turn.check()
		}
	})
	defer guard.Wait()
	defer interrupt(nil)
	c.member.log(slog.LevelDebug, "the member is primary", "role", c.role, "token", g.token)
	err = c.fn(turn, g.token)
	switch {
	case ctx.Err() == nil:
		return true, err
	case standing.Err() != nil && err != nil && !errors.Is(err, standing.Err()):
		return true, because(context.Cause(standing), err)
	}
	c.member.log(slog.LevelDebug, "the member has stopped as primary", "role", c.role, "token", g.token, "cause", context.Cause(ctx))
	return false, nil
}

func (c *candidacy) setInterrupt(interrupt context.CancelCauseFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupt = interrupt
}

// A turn is the context of one run as primary. Its Err reads the clock, so it is right even when
// the process has just woken from a pause and no timer has fired yet.
type turn struct {
	context.Context
	candidacy *candidacy
	epoch     *epoch
	interrupt context.CancelCauseFunc
}

func (t *turn) Err() error {
	t.check()
	return t.Context.Err()
}

func (t *turn) check() {
	// The lease is read first: if the epoch is still running afterwards, the lease was its own.
	left := t.candidacy.timeLeft()
	if t.epoch.ctx.Err() != nil {
		t.interrupt(context.Cause(t.epoch.ctx))
	} else if left <= 0 {
		t.interrupt(ErrLeaseEnding)
	}
}
