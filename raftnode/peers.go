package raftnode

import (
	"errors"
	"sync"

	"github.com/rollcall/rollcall/internal/sleep"
)

var (
	errNoAddress = errors.New("its address is not known yet")
	errMoved     = errors.New("its address has changed")
	errRemoved   = errors.New("it is no longer in the configuration")
)

// SetAddress says where a server is. The book is not stored. An address that
// the server itself reported on a stream that is still open takes precedence.
func (n *Node) SetAddress(id ID, address string) {
	if id != n.id {
		n.peers.get(id).tell(address)
	}
}

// Address returns where a server is, or "" if that is unknown.
func (n *Node) Address(id ID) string {
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	if p := n.peers.byID[id]; p != nil {
		return p.where()
	}
	return ""
}

// peers is the address book.
type peers struct {
	n    *Node
	mu   sync.Mutex
	byID map[ID]*peer
}

func (ps *peers) get(id ID) *peer {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byID[id]
	if p == nil {
		p = &peer{n: ps.n, id: id}
		p.control.peer, p.bulk.peer = p, p
		ps.byID[id] = p
	}
	return p
}

// peer is another server, and the way to it.
type peer struct {
	n  *Node
	id ID
	// Entries and snapshots take bulk, so that nothing on control waits behind them.
	control, bulk link
	// appeared fires when it is worth dialling again at once.
	appeared signal

	mu       sync.Mutex
	address  string
	streams  int    // Open streams from the peer, each of which vouches for address.
	deferred string // What SetAddress said meanwhile.
	failing  bool
}

func (p *peer) where() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.address
}

// edit changes the entry, and redials if that moved the peer.
func (p *peer) edit(change func()) (moved bool) {
	p.mu.Lock()
	old := p.address
	change()
	moved = p.address != old
	p.mu.Unlock()
	if moved {
		p.disconnect(errMoved)
		p.appear()
	}
	return moved
}

func (p *peer) appear() {
	p.appeared.fire()
	p.n.elector.bell.ring()
}

func (p *peer) tell(address string) {
	p.edit(func() {
		if p.streams > 0 {
			p.deferred = address
		} else {
			p.address = address
		}
	})
}

// greet notes a stream from the peer. The caller calls part when it ends.
func (p *peer) greet(address string) {
	moved := p.edit(func() {
		p.streams++
		p.address, p.deferred = address, ""
	})
	p.appear()
	if moved && p.n.config.OnAddress != nil {
		p.n.config.OnAddress(p.id, address)
	}
}

func (p *peer) part() {
	p.edit(func() {
		if p.streams--; p.streams == 0 && p.deferred != "" {
			p.address, p.deferred = p.deferred, ""
		}
	})
}

func (p *peer) disconnect(cause error) {
	p.control.drop(cause)
	p.bulk.drop(cause)
}

// retire closes the connections to a removed server, once its last messages are out.
func (p *peer) retire() {
	p.n.spawn(func() {
		sleep.For(p.n.ctx, p.n.config.fallbackTimeout())
		if !p.n.latest().Contains(p.id) {
			p.disconnect(errRemoved)
		}
	})
}

// report logs the start and the end of an outage, once each.
func (p *peer) report(err error) {
	p.mu.Lock()
	changed := p.failing != (err != nil)
	p.failing = err != nil
	p.mu.Unlock()
	switch {
	case !changed:
	case err != nil:
		p.n.log.Warn("cannot reach a peer; still trying", "peer", p.id.Node, "address", p.where(), "err", err)
	default:
		p.n.log.Info("peer reached", "peer", p.id.Node, "address", p.where())
	}
}
