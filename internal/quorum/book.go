package quorum

import (
	"maps"
	"slices"
	"sync"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/voters"
)

// maxHints bounds the addresses that wait to be greeted.
const maxHints = 32

// book holds the addresses that this node or a leader has probed, and passes them to the Raft
// server. One that this node has probed stands until the roster stores a newer one, so an old
// roster never hides a voter that has moved. Where the two differ, either may be the older, and
// the stored one is in dispute until a greeting settles it.
type book struct {
	mu     sync.Mutex
	node   *raftnode.Node
	self   voters.Peer
	where  map[voters.ID]string
	probed map[voters.ID]bool
	stored map[voters.ID]string
	// hints are addresses that others have named, and nobody here has tried.
	hints map[string]bool
}

func newBook() *book {
	return &book{where: map[voters.ID]string{}, probed: map[voters.ID]bool{}, stored: map[voters.ID]string{}, hints: map[string]bool{}}
}

func (b *book) attach(node *raftnode.Node, self voters.Peer, remembered []voters.Peer) {
	b.node, b.self, b.where[self.ID] = node, self, self.Address
	b.fill(remembered)
}

func (b *book) address(id voters.ID) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.where[id]
}

// set needs the lock.
func (b *book) set(p voters.Peer) {
	if p.ID != b.self.ID {
		b.where[p.ID] = p.Address
		b.node.SetAddress(raftnode.ID(p.ID), p.Address)
	}
}

// peers returns the servers with their addresses, in order of node id.
func (b *book) peers(ids []raftnode.ID) []voters.Peer {
	var peers []voters.Peer
	for _, id := range slices.SortedFunc(slices.Values(serverIDs(ids)), voters.ID.Compare) {
		peers = append(peers, voters.Peer{ID: id, Address: b.address(id)})
	}
	return peers
}

// fill takes addresses that may be old, for servers that have none.
func (b *book) fill(peers []voters.Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range peers {
		if p.Address != "" && b.where[p.ID] == "" {
			b.set(p)
		}
	}
}

// confirm takes an address at which the server has just answered.
func (b *book) confirm(p voters.Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.probed[p.ID] = true
	b.set(p)
}

// follow takes the addresses of a current roster.
func (b *book) follow(peers []voters.Peer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	stored := make(map[voters.ID]string, len(peers))
	for _, p := range peers {
		before, seen := b.stored[p.ID]
		if before != p.Address && (seen || !b.probed[p.ID]) {
			b.set(p)
		}
		stored[p.ID] = p.Address
	}
	b.stored = stored
}

// disputed returns the stored addresses that are not the ones in use.
func (b *book) disputed() (addresses []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, address := range b.stored {
		if id != b.self.ID && address != b.where[id] {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (b *book) hint(text string) {
	address, err := bootstrap.ParseAdvertised(text)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil && len(b.hints) < maxHints {
		b.hints[address] = true
	}
}

func (b *book) takeHints() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	hints := slices.Sorted(maps.Keys(b.hints))
	clear(b.hints)
	return hints
}
