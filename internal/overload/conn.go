package overload

import (
	"container/list"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type class int32

const (
	stranger class = iota
	client
	peer
	gone
	classes
)

// A Conn is an accepted connection. It is safe for concurrent use.
type Conn struct {
	net.Conn
	socket syscall.Conn
	gate   *Gate
	opened time.Time
	done   chan struct{}
	// class changes, and place is used, under the gate's mutex.
	class atomic.Int32
	place *list.Element

	called, dropped, framed atomic.Bool
	trusted                 atomic.Pointer[func(time.Time) bool]
	// turn is the lane in which the handshake has its turn.
	turn atomic.Pointer[chan struct{}]

	mu     sync.Mutex
	closed bool
	// held are the bytes received and not yet used, and those to be sent.
	held [2]int64
	// moved says that held has shrunk since movedAt was set.
	moved   bool
	movedAt time.Time
}

const (
	inbound = iota
	outbound
)

// Knock notes a call without credentials. The connection stays a stranger, but is not silent.
func (c *Conn) Knock() { c.called.Store(true) }

// Admit notes a call with credentials, and reports whether the connection has a lasting place.
func (c *Conn) Admit(isPeer bool) bool {
	if now := class(c.class.Load()); now == peer || now == client && !isPeer {
		return true
	}
	c.Knock()
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	switch now := class(c.class.Load()); {
	case now == gone:
		return false
	case now != peer && isPeer && g.count[peer] < g.reserve:
		g.reclass(c, peer)
		c.Settle()
	case now == stranger && g.count[client] < g.maxClients:
		g.reclass(c, client)
	case now == stranger:
		g.strangers.MoveToBack(c.place)
		return false
	}
	return true
}

// TrustWhile has the connection dropped once the function, which must be quick, reports false.
func (c *Conn) TrustWhile(trusted func(now time.Time) bool) { c.trusted.Store(&trusted) }

// Dropped reports whether the Gate closed the connection, which says nothing of its other end.
func (c *Conn) Dropped() bool { return c.dropped.Load() }

// Read counts what arrives as held, until Settle or Frames.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.framed.Load() {
		c.adjust(inbound, n)
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(p)
}

// CloseWrite lets net/http close gently, so that a refusal is not lost to a reset.
func (c *Conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// Close also gives up the connection's place and bytes.
func (c *Conn) Close() error {
	c.gate.mu.Lock()
	c.gate.reclass(c, gone)
	c.gate.mu.Unlock()
	c.mu.Lock()
	if !c.closed {
		c.closed = true
		close(c.done)
	}
	c.mu.Unlock()
	c.Settle()
	c.endTurn()
	return c.Conn.Close()
}

func (c *Conn) drop() {
	if !c.dropped.Swap(true) {
		c.gate.dropped.Add(1)
	}
	_ = c.Close() // It fails only if it is closed already.
}

// Used says that bytes which arrived are no longer held.
func (c *Conn) Used(bytes int) { c.adjust(inbound, -bytes) }

// Queue counts bytes that wait to be sent, or if negative no longer do.
func (c *Conn) Queue(bytes int) { c.adjust(outbound, bytes) }

// Settle says that the connection holds nothing.
func (c *Conn) Settle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gate.bytes.Add(-c.held[inbound] - c.held[outbound])
	c.held, c.moved = [2]int64{}, true
}

func (c *Conn) adjust(direction, bytes int) {
	if bytes == 0 || class(c.class.Load()) == peer {
		return
	}
	c.mu.Lock()
	delta := max(int64(bytes), -c.held[direction])
	if c.closed {
		delta = 0
	}
	c.moved = c.moved || delta < 0 || c.held == [2]int64{}
	c.held[direction] += delta
	total := c.gate.bytes.Add(delta)
	c.mu.Unlock()
	if limit := c.gate.maxBytes; total > limit && delta > 0 {
		c.gate.relieve(limit, limit*3/4)
	}
}

// holding returns the bytes held, and for how long none has been let go.
func (c *Conn) holding(now time.Time) (bytes int64, still time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.moved {
		c.moved, c.movedAt = false, now
	}
	return c.held[inbound] + c.held[outbound], now.Sub(c.movedAt)
}

func (c *Conn) overdue(now time.Time) bool {
	if trusted := c.trusted.Load(); trusted != nil && !(*trusted)(now) {
		return true
	}
	bytes, still := c.holding(now)
	return !c.called.Load() && now.Sub(c.opened) > silenceTimeout ||
		c.framed.Load() && class(c.class.Load()) != peer && bytes > 0 && still > stallTimeout
}
