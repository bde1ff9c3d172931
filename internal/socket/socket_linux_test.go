package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func pair() (a, b net.Conn, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if a, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		b, err = listener.Accept()
	}
	return Wrap(a), Wrap(b), func() { _, _ = a.Close(), b.Close() }, err
}

func connected(t *testing.T) (a, b *Conn) {
	x, y, stop, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return x.(*Conn), y.(*Conn)
}

func TestAConnIsANetConn(t *testing.T) { nettest.TestConn(t, pair) }

// countingPool counts the buffers that are out.
type countingPool struct{ out int }

func (p *countingPool) Get(size int) *[]byte { p.out++; return new(make([]byte, size)) }
func (p *countingPool) Put(*[]byte)          { p.out-- }

func TestReadOnReadyHoldsABufferOnlyForBytes(t *testing.T) {
	a, b := connected(t)
	pool := new(countingPool)
	_ = b.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	if _, _, err := b.ReadOnReady(64, pool); !errors.Is(err, os.ErrDeadlineExceeded) || pool.out != 0 {
		t.Fatalf("with nothing to read: %v, and %d buffers are out", err, pool.out)
	}
	_ = b.SetReadDeadline(time.Time{})
	sent := make([]byte, 16<<20) // More than the kernel takes at once.
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = a.Write(sent)
		_ = a.CloseWrite()
	}()
	var got []byte
	for {
		buffer, n, err := b.ReadOnReady(32<<10, pool)
		if err != nil {
			if err != io.EOF || !bytes.Equal(got, sent) || pool.out != 0 { //nolint:errorlint // Readers compare it so too.
				t.Fatalf("%v after %d of %d bytes, and %d buffers are out", err, len(got), len(sent), pool.out)
			}
			return
		}
		got = append(got, (*buffer)[:n]...)
		pool.Put(buffer)
	}
}

func TestAResetIsAnErrorAndNotAnEnd(t *testing.T) {
	a, b := connected(t)
	_, _ = a.tcp.SetLinger(0), a.Close()
	if _, err := b.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("reading: %v", err)
	}
	if _, err := b.Write([]byte{1}); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("writing: %v", err)
	}
}
