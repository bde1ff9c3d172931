package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"google.golang.org/grpc/mem"
)

// A Conn is a TCP connection whose reads and writes tell Go's scheduler nothing, which is safe
// because they never block. Otherwise the first one after each pause wakes the scheduler's monitor
// thread, and that is a sixth of the work of a lone call.
type Conn struct {
	net.Conn
	tcp               *net.TCPConn
	raw               syscall.RawConn
	reads, writes     operation
	tryRead, tryWrite func(fd uintptr) (done bool)
}

// An operation holds the arguments and results of the read or write in progress, so that neither
// allocates.
type operation struct {
	sync.Mutex
	bytes []byte
	count int
	err   error
	// If pool is set, a read takes a buffer of count bytes from it.
	pool   mem.BufferPool
	pooled *[]byte
}

// Wrap returns a *Conn for a TCP connection, and any other as it is.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn // It is closed, as its first use will say.
	}
	c := &Conn{Conn: conn, tcp: tcp, raw: raw}
	c.tryRead, c.tryWrite = c.reads.read, c.writes.write
	return c
}

// CloseWrite shuts down the sending side.
func (c *Conn) CloseWrite() error { return c.tcp.CloseWrite() }

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	_, n, err := c.read(p, 0, nil)
	return n, err
}

// ReadOnReady makes c a ReadyReader.
func (c *Conn) ReadOnReady(size int, pool mem.BufferPool) (*[]byte, int, error) {
	return c.read(nil, size, pool)
}

func (c *Conn) read(p []byte, size int, pool mem.BufferPool) (*[]byte, int, error) {
	op := &c.reads
	op.Lock()
	defer op.end()
	op.bytes, op.count, op.pool = p, size, pool
	err := c.raw.Read(c.tryRead)
	if err = cmp.Or(err, c.explain("read", op.err)); err != nil {
		return nil, 0, err
	}
	if op.count == 0 {
		return nil, 0, io.EOF
	}
	return op.pooled, op.count, nil
}

func (op *operation) read(fd uintptr) bool {
	if op.pool != nil {
		op.pooled = op.pool.Get(op.count)
		op.bytes = *op.pooled
	}
	n, err := read(fd, op.bytes)
	for errors.Is(err, syscall.EINTR) {
		n, err = read(fd, op.bytes)
	}
	if n <= 0 && op.pool != nil {
		op.pool.Put(op.pooled)
		op.pooled, op.bytes = nil, nil
	}
	if errors.Is(err, syscall.EAGAIN) {
		return false
	}
	op.count, op.err = n, err
	return true
}

func (c *Conn) Write(p []byte) (int, error) {
	op := &c.writes
	op.Lock()
	defer op.end()
	op.bytes, op.count = p, 0
	err := c.raw.Write(c.tryWrite)
	return op.count, cmp.Or(err, c.explain("write", op.err))
}

func (op *operation) write(fd uintptr) bool {
	for op.count < len(op.bytes) && op.err == nil {
		switch n, err := write(fd, op.bytes[op.count:]); {
		case err == nil:
			op.count += n
		case errors.Is(err, syscall.EAGAIN):
			return false
		case !errors.Is(err, syscall.EINTR):
			op.err = err
		}
	}
	return true
}

func (op *operation) end() {
	op.bytes, op.err, op.pool, op.pooled = nil, nil, nil, nil
	op.Unlock()
}

// explain gives a system call's error the form that package net does.
func (c *Conn) explain(call string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: call, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(call, err)}
}
