package raftnode

import (
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

func TestAFailedPreVoteNeverReadsAsGranted(t *testing.T) {
	s, peer := newCluster(t, steady).add(), ID{2, "d"}
	s.SetAddress(peer, "unexpected command") // It has no port, so nothing is dialled.
	_, err := s.peers.get(peer).ask(t.Context(), &request{})
	wantText(t, err, "unexpected command")
	var resp raft.RequestPreVoteResponse
	err = transport{s.Node}.RequestPreVote(peer.serverID(), "", &raft.RequestPreVoteRequest{Term: 1}, &resp)
	if err == nil || strings.Contains(err.Error(), "unexpected command") || resp.Granted {
		t.Fatalf("got %+v, %v", resp, err)
	}
}

func TestMalformedAppendsAreRefusedAndChangeNothing(t *testing.T) {
	c := newCluster(t, steady)
	from, to := c.add(), c.add()
	for name, a := range map[string]*peerv1.RaftAppend{
		"an unknown type":      {Entries: []*peerv1.RaftEntry{{Type: 77}}},
		"a bad configuration":  {Entries: []*peerv1.RaftEntry{{Type: uint32(raft.LogConfiguration), Data: []byte("?")}}},
		"a body with no entry": {BodyBytes: 3},
		"a short body":         {Entries: []*peerv1.RaftEntry{{}}, BodyBytes: 4},
		"a long body":          {Entries: []*peerv1.RaftEntry{{}}, BodyBytes: 2},
		"an oversized body":    {Entries: []*peerv1.RaftEntry{{}}, BodyBytes: maxEntryBytes + 1},
	} {
		a.Term = 1
		_, err := from.peers.get(to.id).ship(t.Context(), &request{Kind: &peerv1.RaftExchangeRequest_Append{Append: a}}, strings.NewReader("abc"), patience)
		wantText(t, err, "malformed")
		if s := to.Status(); s.HasState || s.Term != 0 || to.Err() != nil {
			t.Fatalf("%s: status %+v, error %v", name, s, to.Err())
		}
	}
}

func TestALeaderKeepsItsLogForASlowFollowerThatAnswers(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	agree(t, 0, c.servers...)
	slow := c.others(leader)[0]
	func() {
		slow.disk.hang.Lock()
		defer slow.disk.hang.Unlock()
		write(t, l, 5, 4<<20)
		eventually(t, "the leader has a snapshot", func() bool { return leader.Status().SnapshotIndex > 0 && !leader.snapshotDue() })
	}()
	agree(t, 5, c.servers...)
	if _, restores := slow.ledger.counters(); restores != 0 {
		t.Fatalf("the follower was sent %d snapshots", restores)
	}
	eventually(t, "the log is trimmed after all", func() bool { return leader.store.first() >= leader.Status().SnapshotIndex })
}

func TestAnAppendWaitsOutAnOutageInsteadOfFailing(t *testing.T) {
	c := found(t, 3, steady)
	leader, l := c.leader()
	agree(t, 0, c.servers...)
	away := c.others(leader)[0]
	away.kill()
	r, outcome := l.roster.Load().replicas[away.id], make(chan error, 1)
	go func() {
		_, err := r.append(&raft.AppendEntriesRequest{Term: l.Term(), PrevLogEntry: 1, PrevLogTerm: 1})
		outcome <- err
	}()
	write(t, l, 1, 16)
	away.start()
	must(t, <-outcome)
	agree(t, 1, c.servers...)
}
