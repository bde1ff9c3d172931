// Package overload bounds what callers can make a node hold: connections, the bytes in transit on
// them, and counted things such as streams and calls.
//
// Who is calling is not known when a connection arrives, so none is turned away. It is a stranger
// until a call shows it to be a client's or a peer's, and at the limit the oldest stranger makes
// room. Clients have a limit below that, and so can never lock a peer out.
package overload

import (
	"cmp"
	"container/list"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/internal/socket"
)

const (
	// maxReserve is the most descriptors that are kept for each of strangers, peers and the node's own use.
	maxReserve = 1024
	// silenceTimeout is how long a connection may go without its first call.
	silenceTimeout = 30 * time.Second
	// stallTimeout is how long a gRPC connection may hold part of a message while no message moves.
	stallTimeout = time.Minute
)

// A Gate keeps the connections of all of a node's listeners. It is safe for concurrent use.
type Gate struct {
	maxClients, reserve int
	maxBytes            int64
	bytes               atomic.Int64
	dropped             atomic.Uint64
	turns               *turns
	// relieving is held while connections are dropped for their bytes.
	relieving sync.Mutex
	// wasCrowded belongs to Sweep.
	wasCrowded bool

	mu        sync.Mutex
	all       map[*Conn]struct{}
	strangers list.List
	count     [classes]int
}

// NewGate returns a Gate for so many clients, or as many as the process's descriptors leave room
// for, which together have at most maxBytes in transit.
func NewGate(clients, descriptors int, maxBytes int64) *Gate {
	reserve := max(1, min(maxReserve, descriptors/8))
	return &Gate{maxClients: max(1, min(clients, descriptors-3*reserve)), reserve: reserve, maxBytes: maxBytes,
		turns: newTurns(), all: map[*Conn]struct{}{}}
}

// Listen returns a listener whose connections are of type *Conn.
func (g *Gate) Listen(inner net.Listener) net.Listener { return listener{inner, g} }

type listener struct {
	net.Listener
	gate *Gate
}

func (l listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.gate.add(inner, time.Now()), nil
}

func (g *Gate) add(inner net.Conn, now time.Time) *Conn {
	c := &Conn{Conn: socket.Wrap(inner), gate: g, opened: now, movedAt: now, done: make(chan struct{})}
	c.socket, _ = inner.(syscall.Conn) // Only TLS needs it.
	var oldest *Conn
	g.mu.Lock()
	if g.count[stranger]+g.count[client] >= g.maxClients+g.reserve {
		oldest = g.strangers.Front().Value.(*Conn)
		g.reclass(oldest, gone)
	}
	g.all[c], c.place = struct{}{}, g.strangers.PushBack(c)
	g.count[stranger]++
	g.mu.Unlock()
	if oldest != nil {
		oldest.drop()
	}
	return c
}

// reclass needs the mutex.
func (g *Gate) reclass(c *Conn, to class) {
	from := class(c.class.Swap(int32(to)))
	g.count[from]--
	g.count[to]++
	if from == stranger {
		g.strangers.Remove(c.place)
	}
	if to == gone {
		delete(g.all, c)
	}
}

func (g *Gate) conns() []*Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(g.all)), maps.Keys(g.all))
}

// CloseAll closes the connections that are open now.
func (g *Gate) CloseAll() {
	for _, c := range g.conns() {
		c.drop()
	}
}

// Crowded reports whether so much is in transit that work with large answers should wait.
func (g *Gate) Crowded() bool { return g.bytes.Load() > g.maxBytes/2 }

// Sweep drops the connections that are silent, stalled or no longer trusted. One goroutine calls
// it, about once a second.
func (g *Gate) Sweep(now time.Time) {
	for _, c := range g.conns() {
		if c.overdue(now) {
			c.drop()
		}
	}
	crowded := g.Crowded()
	if crowded && g.wasCrowded {
		g.relieve(g.maxBytes/2, g.maxBytes*3/8)
	}
	g.wasCrowded = crowded
}

// relieve, if more than limit is in transit, drops connections until only target is. Those go first
// that hold the most bytes, multiplied by the seconds for which nothing has moved on them.
func (g *Gate) relieve(limit, target int64) {
	g.relieving.Lock()
	defer g.relieving.Unlock()
	if g.bytes.Load() <= limit {
		return
	}
	type holder struct {
		*Conn
		score int64
	}
	var holders []holder
	now := time.Now()
	for _, c := range g.conns() {
		if bytes, still := c.holding(now); bytes > 0 {
			holders = append(holders, holder{c, bytes * int64(1+min(still, stallTimeout)/time.Second)})
		}
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.score, a.score) })
	for _, h := range holders {
		if g.bytes.Load() <= target {
			return
		}
		h.drop()
	}
}

// Stats describe a Gate at one moment.
type Stats struct {
	Strangers, Clients, Peers int
	// MaxClients is the limit in force.
	MaxClients int
	// Bytes are in transit.
	Bytes int64
	// Dropped counts the connections that the Gate has closed.
	Dropped uint64
}

// Stats returns the present figures.
func (g *Gate) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Stats{g.count[stranger], g.count[client], g.count[peer], g.maxClients, g.bytes.Load(), g.dropped.Load()}
}
