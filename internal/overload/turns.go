package overload

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// lateAfter is the wait for a turn from which a Gate is behind.
	lateAfter = 250 * time.Millisecond
	// turnTimeout is the longest wait. It is less than a client's, so that it does not wait in vain.
	turnTimeout = time.Second
)

var errNoTurn = errors.New("too many handshakes at once")

// turns keeps TLS handshakes from taking all the processors.
type turns struct {
	// Each lane holds a value for each handshake that is computing. Nodes have their own: when a
	// leader dies, they must connect to each other just as every client does.
	clients, nodes chan struct{}
	// late counts the handshakes that have waited for lateAfter, and still do.
	late atomic.Int32
}

func newTurns() *turns {
	return &turns{clients: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), nodes: make(chan struct{}, 1)}
}

// Behind reports whether callers are being kept waiting for their handshakes.
func (g *Gate) Behind() bool { return g.turns.late.Load() > 0 }

// AwaitTurn blocks a TLS handshake whose hello has arrived until few others are computing. The turn
// ends with the next Write, so a slow client cannot keep it. Whoever claims to be a node gains only
// a place in another queue.
func (c *Conn) AwaitTurn(claimsNode bool) error {
	t := c.gate.turns
	lane := &t.clients
	if claimsNode {
		lane = &t.nodes
	}
	late := time.AfterFunc(lateAfter, func() { t.late.Add(1) })
	defer func() {
		if !late.Stop() {
			t.late.Add(-1)
		}
	}()
	select {
	case *lane <- struct{}{}:
	case <-c.done:
		return net.ErrClosed
	case <-time.After(turnTimeout):
		return errNoTurn
	}
	// A client that asks several nodes hangs up on the rest when one has answered.
	if c.turn.Store(lane); c.hungUp() {
		c.endTurn()
		return net.ErrClosed
	}
	return nil
}

func (c *Conn) endTurn() {
	if c.turn.Load() == nil {
		return
	}
	if lane := c.turn.Swap(nil); lane != nil {
		<-*lane
	}
}

// hungUp reports whether either end has closed the connection. It reads nothing, and does not block.
func (c *Conn) hungUp() (over bool) {
	socket, err := c.socket.SyscallConn()
	if err == nil {
		err = socket.Control(func(fd uintptr) {
			n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
			over = err == nil && n == 0 || errors.Is(err, syscall.ECONNRESET)
		})
	}
	return over || err != nil
}
