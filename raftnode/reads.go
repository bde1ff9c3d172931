package raftnode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rollcall/rollcall/internal/rounds"
	"github.com/rollcall/rollcall/internal/sleep"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// readRetryInterval paces a follower whose leader is not ready to answer.
const readRetryInterval = 5 * time.Millisecond

// awaitRound waits for a round that begins after the call.
func awaitRound(ctx context.Context, rs *rounds.Rounds) error {
	err := rs.Join(ctx)
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) {
		return fmt.Errorf("%w: %w", ErrNoLeader, err)
	}
	return err
}

// Confirm returns once a majority of voters has confirmed this term in a round
// begun after the call, or ErrNotLeader if the spell ends first. If ctx ends
// first, the error wraps ctx's and ErrNoLeader.
func (l *Leadership) Confirm(ctx context.Context) error { return awaitRound(ctx, l.rounds) }

// confirmRound replaces the library's VerifyLeader, which counts non-voters and old replies. It
// asks at once only the followers that made the last round's majority, and the rest a little later.
func (l *Leadership) confirmRound() error {
	number := l.round.Add(1)
	confirmed := func(r *replica) bool { return r.confirmed.Load() >= number }
	for _, r := range l.quickest {
		r.bell.ring()
	}
	if len(l.quickest) == 0 {
		l.pingAll()
	}
	l.pingAllSoon()
	for !l.roster.Load().agrees(confirmed) {
		select {
		case <-l.confirmations:
		case <-l.ctx.Done():
			return ErrNotLeader
		}
	}
	roster := l.roster.Load()
	l.quickest = l.quickest[:0]
	for _, r := range roster.voting {
		if confirmed(r) && len(l.quickest) < roster.voters/2 {
			l.quickest = append(l.quickest, r)
		}
	}
	if !l.current() {
		return ErrNotLeader
	}
	return nil
}

// readIndex returns an index that covers everything committed before the call.
func (l *Leadership) readIndex(ctx context.Context) (uint64, error) {
	index := l.n.raft.CommitIndex()
	return index, l.Confirm(ctx)
}

// ReadBarrier returns once the state machine has applied everything committed
// before the call. If ctx ends first, the error wraps ctx's and ErrNoLeader.
func (n *Node) ReadBarrier(ctx context.Context) error {
	if l := n.Leadership(); l != nil { // Its own rounds are shared already.
		if index, err := l.readIndex(ctx); err == nil && n.fsm.applied.Load() >= index {
			return nil
		}
	}
	return awaitRound(ctx, n.reads)
}

func (n *Node) serveReads() {
	n.reads.Serve(n.ctx, func() error {
		for n.ctx.Err() == nil {
			v := n.monitor.view.Load()
			if index, ok := n.readIndex(v); ok {
				return n.fsm.advanced.await(n.ctx, func() bool { return n.fsm.applied.Load() >= index })
			}
			wait := never
			if v.HasLeader {
				wait = readRetryInterval
			}
			sleep.For(v.ctx, wait)
		}
		return n.Err()
	})
}

// readIndex asks the leader of v, for as long as v is current.
func (n *Node) readIndex(v *view) (uint64, bool) {
	if v.leadership != nil {
		index, err := v.leadership.readIndex(n.ctx)
		return index, err == nil
	}
	if !v.HasLeader || v.IsLeader {
		return 0, false
	}
	term := max(n.tracker.current().term, n.raft.CurrentTerm())
	answer, _ := n.peers.get(v.Leader).ask(v.ctx, &request{Kind: &peerv1.RaftExchangeRequest_ReadIndex{ReadIndex: term}})
	if answer.GetOk() {
		n.tracker.noteCommit(v.Leader, answer.GetTerm(), answer.GetIndex())
	}
	return answer.GetIndex(), answer.GetOk()
}

// answerReadAtOnce returns nil unless the caller and the leader are a majority. The caller
// looked at its term after its reads began, so its call says what its answer to a round would.
func (n *Node) answerReadAtOnce(from ID, term uint64) *response {
	l := n.Leadership()
	if l == nil || l.term != term {
		return nil
	}
	index := n.raft.CommitIndex()
	if !l.roster.Load().agrees(func(r *replica) bool { return r.peer.id == from }) || !l.current() {
		return nil
	}
	return &response{Ok: true, Term: term, Index: index}
}

func (n *Node) answerRead(ctx context.Context) *response {
	l := n.Leadership()
	if l == nil {
		return &response{}
	}
	index, err := l.readIndex(ctx)
	return &response{Ok: err == nil, Term: l.term, Index: index}
}
