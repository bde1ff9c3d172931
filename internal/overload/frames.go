package overload

import (
	"net"

	"google.golang.org/grpc/mem"

	"github.com/rollcall/rollcall/internal/socket"
)

// HTTP/2's framing, from RFC 9113.
const (
	prefaceBytes     = 24
	frameHeaderBytes = 9
	frameData        = 0
)

// Frames returns the HTTP/2 connection that runs over c, made to count only the bytes of messages.
// They are held from when they arrive until Used, and from Queue until they are written.
//
// gRPC has no such bound of its own: it renews a connection's window as data arrives, and queues a
// unary call's answer whether or not the client reads.
func (c *Conn) Frames(plain net.Conn) net.Conn {
	c.framed.Store(true)
	c.Settle()
	framed := &framedConn{Conn: plain, meter: c, in: frameCounter{left: prefaceBytes}}
	if ready, ok := c.Conn.(socket.ReadyReader); ok && plain == net.Conn(c) {
		return readyConn{framed, ready}
	}
	return framed
}

// A framedConn has one reader and one writer at a time.
type framedConn struct {
	net.Conn
	meter   *Conn
	in, out frameCounter
}

func (f *framedConn) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	f.meter.adjust(inbound, f.in.data(p[:n]))
	return n, err
}

func (f *framedConn) Write(p []byte) (int, error) {
	n, err := f.Conn.Write(p)
	f.meter.adjust(outbound, -f.out.data(p[:n]))
	return n, err
}

// A readyConn is a framedConn without TLS, which needs no buffer while it waits.
type readyConn struct {
	*framedConn
	ready socket.ReadyReader
}

func (r readyConn) ReadOnReady(size int, pool mem.BufferPool) (*[]byte, int, error) {
	buffer, n, err := r.ready.ReadOnReady(size, pool)
	if n > 0 {
		r.meter.adjust(inbound, r.in.data((*buffer)[:n]))
	}
	return buffer, n, err
}

// A frameCounter follows the frames in one direction.
type frameCounter struct {
	header [frameHeaderBytes]byte
	filled int
	// left is what remains of the present frame's payload.
	left   int
	isData bool
}

// data returns how many of the next bytes are the payload of DATA frames.
func (f *frameCounter) data(p []byte) (count int) {
	for len(p) > 0 {
		n := min(f.left, len(p))
		if f.left -= n; f.isData {
			count += n
		}
		if n == 0 {
			n = copy(f.header[f.filled:], p)
			if f.filled += n; f.filled == frameHeaderBytes {
				f.filled, f.left, f.isData = 0, int(f.header[0])<<16|int(f.header[1])<<8|int(f.header[2]), f.header[3] == frameData
			}
		}
		p = p[n:]
	}
	return count
}
