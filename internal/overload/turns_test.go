package overload

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// connect returns both ends of a real connection.
func connect(t *testing.T, g *Gate) (*Conn, net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	caller, dialErr := net.Dial("tcp", listener.Addr().String())
	accepted, err := g.Listen(listener).Accept()
	if err = errors.Join(dialErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(caller.Close(), accepted.Close()) })
	return accepted.(*Conn), caller
}

func TestHandshakesTakeTurnsAndNodesPassClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(1000, 10_000, 1000)
		var last *Conn
		for range cap(g.turns.clients) {
			if last, _ = connect(t, g); last.AwaitTurn(false) != nil {
				t.Fatal("a free turn was refused")
			}
		}
		waiting, _ := connect(t, g)
		refusal := make(chan error)
		go func() { refusal <- waiting.AwaitTurn(false) }()
		if time.Sleep(lateAfter / 2); g.Behind() {
			t.Error("a short wait put the gate behind")
		}
		if time.Sleep(lateAfter); !g.Behind() {
			t.Error("a long wait did not put the gate behind")
		}
		if node, _ := connect(t, g); node.AwaitTurn(true) != nil {
			t.Error("a node waited behind the clients")
		}
		if err := <-refusal; !errors.Is(err, errNoTurn) || g.Behind() {
			t.Errorf("got %v with no turn free; behind: %v", err, g.Behind())
		}
		if last.Close(); waiting.AwaitTurn(false) != nil {
			t.Error("no turn came free")
		}
	})
}

func TestNoTurnGoesToACallerThatHasHungUp(t *testing.T) {
	g := NewGate(1000, 10_000, 1000)
	gone, caller := connect(t, g)
	caller.Close()
	if _, err := gone.Read(make([]byte, 1)); !errors.Is(err, io.EOF) { // The news has arrived.
		t.Fatal(err)
	}
	if err := gone.AwaitTurn(false); !errors.Is(err, net.ErrClosed) || len(g.turns.clients) > 0 {
		t.Errorf("got %v, and %d turns are taken", err, len(g.turns.clients))
	}

	talking, caller := connect(t, g)
	_, err := caller.Write([]byte("x"))
	got := make([]byte, 1)
	if err = errors.Join(err, talking.AwaitTurn(false)); err == nil {
		_, err = talking.Read(got)
	}
	if err != nil || string(got) != "x" {
		t.Errorf("after its turn came, a connection gave %q, %v", got, err)
	}
}
