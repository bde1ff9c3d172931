package raftnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// AddLearner adds a server without a vote. prevIndex is the Index of the
// Configuration that the change was planned on. Like Promote and Remove, it
// returns when Configuration shows the change, at once if it already does.
func (l *Leadership) AddLearner(ctx context.Context, id ID, prevIndex uint64) error {
	if !id.valid() {
		return fmt.Errorf("server %q needs a node id of 0 or more and a directory id", id)
	}
	return l.reconfigure(ctx, prevIndex, change{
		done:  func(c Configuration) bool { return c.Contains(id) },
		check: func(Configuration) error { return nil },
		start: func() { l.n.raft.AddNonvoter(id.serverID(), id.serverAddress(), prevIndex, 0) },
	})
}

// Promote gives a learner a vote. The vote counts at once, so consult Progress first.
func (l *Leadership) Promote(ctx context.Context, id ID, prevIndex uint64) error {
	return l.reconfigure(ctx, prevIndex, change{
		done: func(c Configuration) bool { return slices.Contains(c.Voters, id) },
		check: func(c Configuration) error {
			if !c.Contains(id) {
				return fmt.Errorf("server %s must catch up as a learner before it can vote", id)
			}
			return nil
		},
		start: func() { l.n.raft.AddVoter(id.serverID(), id.serverAddress(), prevIndex, 0) },
	})
}

// Remove takes a server, which may be the leader, out of the configuration. The
// server finds out at once, or when it next reaches a voter.
func (l *Leadership) Remove(ctx context.Context, id ID, prevIndex uint64) error {
	return l.reconfigure(ctx, prevIndex, change{
		done: func(c Configuration) bool { return !c.Contains(id) },
		check: func(c Configuration) error {
			if slices.Equal(c.Voters, []ID{id}) {
				return fmt.Errorf("node %d is the only voter; add another first", id.Node)
			}
			return nil
		},
		start: func() { l.n.raft.RemoveServer(id.serverID(), prevIndex, 0) },
	})
}

// change is one step between configurations. check refuses whatever the library
// would, so that nobody has to wait on its future, which can hang at shutdown.
type change struct {
	done  func(Configuration) bool
	check func(Configuration) error
	start func()
}

// bound returns a context that also ends with the spell, with ErrNotLeader as its cause.
func (l *Leadership) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { cancel(ErrNotLeader) })
	return ctx, func() { stop(); cancel(nil) }
}

func (l *Leadership) reconfigure(ctx context.Context, prevIndex uint64, ch change) error {
	waiting, cancel := l.bound(ctx)
	defer cancel()
	if err := l.turn.take(waiting); err != nil {
		return err
	}
	c := l.n.Configuration()
	err := ch.check(c)
	if !l.current() {
		err = ErrNotLeader
	} else if c.Index != prevIndex {
		err = ErrConfigurationChanged
	}
	if err != nil || ch.done(c) {
		l.turn.release()
		return err
	}
	changed := func() bool { return l.n.Configuration().Index > prevIndex }
	// The turn is held until the change is settled, even if the caller gives up.
	l.n.spawn(func() {
		defer l.turn.release()
		ch.start()
		_ = l.n.monitor.changed.await(l.ctx, changed)
	})
	if err = l.n.monitor.changed.await(waiting, changed); errors.Is(err, ErrNotLeader) {
		// A leader that removes itself steps down just before it applies the change.
		grace, cancel := context.WithTimeout(ctx, l.n.config.LeaderTimeout)
		defer cancel()
		_ = l.n.monitor.changed.await(grace, changed)
	}
	switch {
	case changed() && ch.done(l.n.Configuration()):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w", ErrUnknownOutcome, ctx.Err())
	}
	return ErrUnknownOutcome
}

// Transfer hands leadership to a voter, or to the best one if to is zero, and
// returns when this spell is over. Proposals wait meanwhile, for the leader
// timeout at most, and fail with ErrNotLeader as soon as it succeeds. If it does
// not (ErrNoSuccessor), the spell goes on.
func (l *Leadership) Transfer(ctx context.Context, to ID) error {
	if !l.current() {
		return ErrNotLeader
	}
	if to == l.n.id {
		return nil
	}
	ctx, cancel := l.bound(ctx)
	defer cancel()
	if l.turn.take(ctx) != nil {
		return context.Cause(ctx)
	}
	defer l.turn.release()
	paused, resume := context.WithTimeout(ctx, l.n.config.LeaderTimeout)
	defer resume()

	candidates := slices.DeleteFunc(slices.Clone(l.roster.Load().voting), func(r *replica) bool {
		return to != ID{} && r.peer.id != to
	})
	if len(candidates) == 0 && to != (ID{}) {
		return fmt.Errorf("%w: %s is not a voter", ErrNoSuccessor, to)
	}
	last := l.n.store.end().index
	for len(candidates) > 0 {
		next := -1
		err := l.matched.await(paused, func() bool {
			next = slices.IndexFunc(candidates, func(r *replica) bool { return r.progress().MatchIndex >= last && !r.lapsed(time.Now()) })
			return next >= 0 || !slices.ContainsFunc(candidates, func(r *replica) bool { return !r.lapsed(time.Now()) })
		})
		if err != nil || next < 0 {
			break
		}
		answer, _ := candidates[next].peer.ask(paused, &request{Kind: &peerv1.RaftExchangeRequest_Campaign{Campaign: l.term}})
		if answer.GetOk() {
			// The successor has left this term, so there is no going back.
			select {
			case <-l.ctx.Done():
			case <-paused.Done():
				l.abdicate()
			}
			break
		}
		candidates = slices.Delete(candidates, next, next+1)
	}
	if l.ctx.Err() == nil {
		return fmt.Errorf("%w: none that was asked is reachable, caught up and willing", ErrNoSuccessor)
	}
	l.n.monitor.refresh()
	return nil
}
