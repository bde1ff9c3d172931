//go:build linux

package harness

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A direction of a flow buffers at most queuedChunks reads of chunkBytes, and then pushes back.
const (
	chunkBytes   = 32 << 10
	queuedChunks = 256
)

// A gate listens at a node's advertised address while the node runs.
type gate struct{ listener net.Listener }

func (g *gate) close() {
	if g != nil {
		g.listener.Close()
	}
}

func (n *Network) open(node, address, backend string, exited <-chan struct{}) *gate {
	var listener net.Listener
	// A child that is being forked holds the last listener for a moment.
	Eventually(n.t, "the proxy's port", func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	n.tasks.Go(func() {
		<-exited
		listener.Close()
	})
	n.tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.tasks.Go(func() { n.carry(conn, node, backend) })
		}
	})
	return &gate{listener}
}

// A flow is one proxied connection.
type flow struct {
	caller, node string
	silenced     atomic.Bool
	ctx          context.Context
	cancel       context.CancelFunc
}

func (f *flow) abort() { f.cancel() }

func (n *Network) carry(front net.Conn, node, backend string) {
	f := &flow{caller: n.callers.name(front), node: node}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	defer f.cancel()
	defer n.track(f)()
	context.AfterFunc(f.ctx, func() { reset(front) })
	if sum, _ := n.between(f.caller, node); sum.reset {
		return
	}
	back, err := net.Dial("tcp", backend)
	if err != nil {
		n.awaitPassage(f, node, f.caller)
		return
	}
	context.AfterFunc(f.ctx, func() { reset(back) })
	var directions sync.WaitGroup
	directions.Go(func() { n.pump(f, f.caller, node, front, back) })
	directions.Go(func() { n.pump(f, node, f.caller, back, front) })
	directions.Wait()
	front.Close()
	back.Close()
}

func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // It fails only if the connection is closed already.
	conn.Close()
}

// A chunk is what one read gave; one with no data is the end.
type chunk struct {
	data []byte
	due  time.Time
}

// pump carries one direction until its end has been passed on, or the flow is aborted.
func (n *Network) pump(f *flow, from, to string, source, sink net.Conn) {
	queue := make(chan chunk, queuedChunks)
	n.tasks.Go(func() {
		buffer := make([]byte, chunkBytes)
		for size := 1; size > 0; {
			size, _ = source.Read(buffer) // Any error is the end.
			sum, _ := n.between(from, to)
			select {
			case queue <- chunk{slices.Clone(buffer[:size]), time.Now().Add(sum.delay)}:
			case <-f.ctx.Done():
				return
			}
		}
	})
	for {
		var next chunk
		select {
		case next = <-queue:
		case <-f.ctx.Done():
			return
		}
		time.Sleep(time.Until(next.due))
		if !n.awaitPassage(f, from, to) {
			return
		}
		if len(next.data) == 0 {
			_ = sink.(*net.TCPConn).CloseWrite() // The other end may be gone too.
			return
		}
		if _, err := sink.Write(next.data); err != nil {
			n.awaitPassage(f, to, from) // The news that the sink is gone travels the other way.
			f.abort()
		}
	}
}

// awaitPassage blocks while a direction is black-holed, and reports whether the flow goes on.
func (n *Network) awaitPassage(f *flow, from, to string) bool {
	for f.ctx.Err() == nil {
		sum, changed := n.between(from, to)
		if !sum.hold && !f.silenced.Load() {
			return true
		}
		select {
		case <-changed:
		case <-f.ctx.Done():
		}
	}
	return false
}
