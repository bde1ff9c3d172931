package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/sleep"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

// patientRounds is how many rounds pass without a leader before the node says what it waits for.
// An election is over sooner.
const patientRounds = 5

// seek finds peers that have moved. It greets every address that it knows of at the start, while
// there is no leader or an address is in dispute, and on a leader that misses a voter. It also keeps
// the side file current.
func (m *Manager) seek(ctx context.Context) error {
	var greeted time.Time
	for leaderless := 0; ; {
		view := m.View()
		if view.Leader != nil {
			leaderless = 0
			m.setWaiting("")
			if err := m.remember(view.voters); err != nil {
				return err
			}
		}
		due := time.Since(greeted) >= checkInEvery
		if greeted.IsZero() || view.Leader == nil && (due || !view.Observer) || due && (m.missesVoter() || !view.Observer && len(m.book.disputed()) > 0) {
			missing, err := m.greetPeers(ctx, view.Leader == nil || greeted.IsZero())
			if err != nil {
				return err
			}
			greeted = time.Now()
			if leaderless++; leaderless >= patientRounds && m.View().Leader == nil && ctx.Err() == nil {
				m.setWaiting(cmp.Or(strings.Join(missing, "; "), "no peer that answers leads"))
			}
		}
		if !sleep.For(ctx, redialEvery) {
			return nil
		}
	}
}

func (m *Manager) remember(peers []voters.Peer) error {
	r := m.memory.get()
	if len(peers) == 0 || slices.Equal(r.Voters, peers) {
		return nil
	}
	r.Voters = peers
	return m.memory.save(r)
}

func (m *Manager) missesVoter() bool {
	if lead := m.node.Leadership(); lead != nil {
		for id, progress := range lead.Progress() {
			if voters.ID(id) != m.self.ID && time.Since(progress.LastContact) > reachableWithin {
				return true
			}
		}
	}
	return false
}

// greetPeers makes one round, and returns what is wrong at the addresses that gave no peer.
// Meeting a later history stops an idle node. A quorum at work only warns, so that recovering one
// node by mistake does not take the others down.
func (m *Manager) greetPeers(ctx context.Context, idle bool) (missing []string, err error) {
	self := decodeIdentity(m.identity())
	for a := range m.askAll(ctx, m.seekTargets()) {
		switch {
		case a.Failure != "":
			missing = append(missing, fmt.Sprintf("%s cannot be reached (%s)", a.Asked.Address, a.Failure))
		case a.ClusterID == "":
			missing = append(missing, a.Asked.Address+" has an empty directory")
		case a.ClusterID != self.ClusterID:
			missing = append(missing, fmt.Sprintf("%s belongs to cluster %s, and this directory to %s", a.Asked.Address, a.ClusterID, self.ClusterID))
			m.views.once(m.log, "a peer's address leads to another cluster", missing[len(missing)-1])
		case a.HistoryID == self.HistoryID:
			m.meet(a.Greeting)
		case a.HistoryRank <= self.HistoryRank:
			missing = append(missing, a.Asked.Address+" belongs to an earlier history")
		case idle:
			return nil, &LaterHistory{Node: self.Node, ClusterID: self.ClusterID, Address: a.Address}
		default:
			m.views.once(m.log, "a peer has been restored or recovered while this quorum runs; stop one of the two", a.Asked.Address)
		}
	}
	slices.Sort(missing)
	return missing, nil
}

// A LaterHistory stops a node whose cluster has been restored or recovered without it.
type LaterHistory struct {
	Node      int32
	ClusterID string
	// Address is that of a node of the later history.
	Address string
}

func (e *LaterHistory) Error() string { return earlierHistory(e.Node, e.Address) }

func earlierHistory(node int32, address string) string {
	return fmt.Sprintf("the data directory of node %d belongs to an earlier history: the cluster at %s has since been restored or recovered. "+
		"Move the directory aside and start the node with --bootstrap-servers %[2]s, and with --voter if it is to vote", node, address)
}

// meet takes in a node of this history that has answered.
func (m *Manager) meet(g bootstrap.Greeting) {
	if g.ID == m.self.ID {
		return
	}
	if m.node.Configuration().Contains(raftnode.ID(g.ID)) || hasPeer(g.Voters, g.ID) {
		m.book.confirm(g.Peer)
		m.views.stale.set()
		m.Upstream().Learn(&pb.Node{Id: g.Node, Address: g.Address, Voter: true})
	}
	for _, p := range g.Voters {
		if p.ID != g.ID {
			m.book.hint(p.Address)
		}
	}
}

// seekTargets returns each address at which a peer may be, once.
func (m *Manager) seekTargets() []bootstrap.Node {
	targets := slices.Concat(m.cfg.BootstrapServers, m.cfg.Voters)
	addresses := append(m.book.takeHints(), m.book.disputed()...)
	for _, p := range slices.Concat(m.View().voters, m.memory.get().Voters) {
		addresses = append(addresses, p.Address)
	}
	for _, address := range addresses {
		targets = append(targets, bootstrap.Node{ID: bootstrap.UnknownID, Address: address})
	}
	seen := map[string]bool{"": true, m.self.Address: true}
	return slices.DeleteFunc(targets, func(n bootstrap.Node) bool {
		repeat := seen[n.Address]
		seen[n.Address] = true
		return repeat
	})
}
