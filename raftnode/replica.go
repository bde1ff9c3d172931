package raftnode

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

// maxAppendBytes bounds the entries in one message. A larger entry goes alone, in chunks.
const maxAppendBytes = 1 << 20

// replica is a leader's dealings with one follower during one spell.
type replica struct {
	l    *Leadership
	peer *peer
	ctx  context.Context // Ends with the spell, or when the follower is removed.
	stop context.CancelFunc

	bell      bell
	confirmed atomic.Uint64 // The latest round that the follower has confirmed.
	told      atomic.Uint64 // The commit index that the latest early append carried.
	contacted signal
	sending   turn // Held while entries are on their way.

	mu      sync.Mutex
	state   Progress
	failing bool
}

func (r *replica) progress() Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *replica) note(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.state)
}

// lapsed reports whether the last ping failed, or none has been answered for the leader timeout.
func (r *replica) lapsed(now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failing || min(now.Sub(r.state.LastContact), now.Sub(r.l.started)) >= r.l.n.config.LeaderTimeout
}

func pingRequest(p *peerv1.RaftPing) *request {
	return &request{Kind: &peerv1.RaftExchangeRequest_Ping{Ping: p}}
}

// run pings at every interval, and whenever there is a round or a commit to tell of.
func (r *replica) run() {
	l := r.l
	ticker := time.NewTicker(l.n.config.pingInterval())
	defer ticker.Stop()
	appeared := r.peer.appeared.next()
	for due := true; r.ctx.Err() == nil; {
		news := r.bell
		if err := r.ping(due); err != nil {
			r.note(func(*Progress) { r.failing = true })
			news = nil // Do not dial a dead peer for every read.
		}
		select {
		case <-news:
			due = false
		case <-appeared:
			due, appeared = true, r.peer.appeared.next()
		case <-ticker.C:
			due = true
		case <-r.ctx.Done():
		}
	}
	if l.ctx.Err() == nil {
		// The follower is being removed. Once that is committed, its next poll will tell it.
		_ = l.n.monitor.changed.await(l.ctx, func() bool { return !l.n.Configuration().Contains(r.peer.id) })
	}
	if l.abdicated.Load() || l.n.raft.CurrentTerm() == l.term {
		// No successor has shown itself, so spare the follower the leader timeout.
		ctx, cancel := context.WithTimeout(l.n.ctx, l.n.config.pingInterval())
		defer cancel()
		_ = r.peer.notify(ctx, pingRequest(&peerv1.RaftPing{Term: l.term, Resigned: true}))
	}
}

func (r *replica) ping(due bool) error {
	l := r.l
	round, ping := l.round.Load(), &peerv1.RaftPing{Term: l.term}
	if l.ready.Load() {
		ping.CommitIndex = l.n.raft.CommitIndex()
	}
	if !due && round == r.confirmed.Load() {
		if ping.CommitIndex <= r.told.Load() {
			return nil
		}
		return r.peer.notify(r.ctx, pingRequest(ping))
	}
	answer, err := r.peer.ask(r.ctx, pingRequest(ping))
	if err != nil {
		return err
	}
	if answer.GetTerm() != l.term {
		l.abdicate()
		return ErrNotLeader
	}
	r.confirmed.Store(round)
	l.confirmations.ring()
	r.note(func(p *Progress) {
		p.LastContact, r.failing = time.Now(), false
		if ping.CommitIndex > 0 && p.MatchIndex >= ping.CommitIndex {
			p.LastCaughtUp = p.LastContact
		}
	})
	r.contacted.fire()
	if !l.n.monitor.view.Load().InTouch {
		l.n.monitor.bell.ring()
	}
	return nil
}

// await waits for a channel from r.contacted: for the follower to answer a ping.
func (r *replica) await(contact <-chan struct{}) error {
	select {
	case <-contact:
		return nil
	case <-r.ctx.Done():
		return ErrNotLeader
	}
}

// sendEarly lets idle followers sync the leader's new entries while it does so itself.
//
// The library hears of their answers only when it asks for that append, after its
// own sync, so no commit comes sooner than it may. Nor can the leader put another
// entry at that index in this term: a failed write stops the node, and a node
// that restarts never leads the same term again.
func (n *Node) sendEarly(previous position, entries []*raft.Log) {
	l := n.spell.Load()
	if l == nil || l.term != entries[0].Term || l.ctx.Err() != nil {
		return
	}
	for _, r := range l.roster.Load().voting {
		if r.progress().MatchIndex == previous.index && !r.lapsed(time.Now()) && r.sending.tryTake() {
			n.spawn(func() {
				defer r.sending.release()
				commit := n.raft.CommitIndex()
				r.told.Store(commit)
				// Whatever fails here is sent again when the library asks.
				_, _ = r.sendEntries(previous, entries, commit)
			})
		}
	}
	// The sync would hold this thread, and the entries would wait for another to wake. One yield
	// gets them to gRPC's writer, which itself yields once before it sends.
	runtime.Gosched()
	runtime.Gosched()
}

// append sends what the follower lacks of req, in pieces of bounded size. It waits
// out an outage instead of failing, because the library would back off for up to
// ten seconds.
func (r *replica) append(req *raft.AppendEntriesRequest) (*response, error) {
	if err := r.sending.take(r.ctx); err != nil {
		return nil, err
	}
	defer r.sending.release()
	start, previous, rest := time.Now(), position{req.PrevLogEntry, req.PrevLogTerm}, req.Entries
	// An empty append is always sent: it tests that the logs still match.
	for sent := false; ; {
		matched := r.progress().MatchIndex
		for len(rest) > 0 && rest[0].Index <= matched {
			previous, rest = position{rest[0].Index, rest[0].Term}, rest[1:]
		}
		if len(rest) == 0 && (sent || len(req.Entries) > 0) {
			break
		}
		contact := r.contacted.next()
		answer, err := r.sendEntries(previous, rest, req.LeaderCommitIndex)
		if errors.Is(err, raft.ErrLogNotFound) { // The library will find that too, and send a snapshot.
			return nil, err
		}
		if sent = err == nil; !sent {
			if err := r.await(contact); err != nil {
				return nil, err
			}
		} else if !answer.GetOk() {
			return answer, nil
		}
	}
	r.note(func(p *Progress) {
		if p.MatchIndex >= req.LeaderCommitIndex && start.After(p.LastCaughtUp) {
			p.LastCaughtUp = start
		}
	})
	return &response{Term: r.l.term, Ok: true}, nil
}

func (r *replica) match(index uint64) {
	r.note(func(p *Progress) { p.MatchIndex = max(p.MatchIndex, index) })
	r.l.matched.fire()
}

// fitting returns, whole, the entries that go in the next message.
func (s *store) fitting(entries []*raft.Log) (message []*raft.Log, _ error) {
	size := 0
	for _, e := range entries {
		e, err := s.whole(e)
		if err != nil {
			return nil, err
		}
		if size += len(e.Data); size > maxAppendBytes && len(message) > 0 {
			break
		}
		message = append(message, e)
	}
	return message, nil
}

// sendEntries sends as many of the entries as fit one message.
func (r *replica) sendEntries(previous position, entries []*raft.Log, commit uint64) (*response, error) {
	entries, err := r.l.n.store.fitting(entries)
	if err != nil {
		return nil, err
	}
	a := &peerv1.RaftAppend{Term: r.l.term, PreviousIndex: previous.index, PreviousTerm: previous.term, CommitIndex: commit}
	var body io.Reader
	for _, e := range entries {
		wire := &peerv1.RaftEntry{Term: e.Term, Type: uint32(e.Type), Data: e.Data}
		if len(e.Data) > maxAppendBytes {
			wire.Data, a.BodyBytes, body = nil, uint32(len(e.Data)), bytes.NewReader(e.Data)
		}
		a.Entries = append(a.Entries, wire)
	}
	answer, err := r.peer.ship(r.ctx, &request{Kind: &peerv1.RaftExchangeRequest_Append{Append: a}}, body, bulkTimeout)
	if answer.GetOk() {
		r.match(previous.index + uint64(len(entries)))
	} else if err == nil {
		r.note(func(p *Progress) { p.MatchIndex = 0 }) // Whatever was known of its log is in doubt.
	}
	return answer, err
}

func (r *replica) sendSnapshot(info snapshotInfo, data io.Reader) (*response, error) {
	if contact := r.contacted.next(); r.lapsed(time.Now()) {
		if err := r.await(contact); err != nil {
			return nil, err
		}
	}
	r.l.n.log.Info("sending a snapshot", "peer", r.peer.id.Node, "index", info.index, "bytes", info.size)
	r.note(func(p *Progress) { p.SendingSnapshot, p.SnapshotSentBytes, p.SnapshotBytes = true, 0, info.size })
	counted := readerFunc(func(b []byte) (int, error) {
		n, err := data.Read(b)
		r.note(func(p *Progress) { p.SnapshotSentBytes += int64(n) })
		return n, err
	})
	header := info.toWire()
	header.Term = r.l.term
	answer, err := r.peer.ship(r.ctx, &request{Kind: &peerv1.RaftExchangeRequest_Snapshot{Snapshot: header}}, counted, restoreTimeout)
	r.note(func(p *Progress) { p.SendingSnapshot, p.SnapshotSentBytes, p.SnapshotBytes = false, 0, 0 })
	if answer.GetOk() {
		r.match(info.index)
	}
	return answer, err
}
