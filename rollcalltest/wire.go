package rollcalltest

import (
	"net"
	"sync"
	"time"
)

// A wire is a connection that can be suspended. Meanwhile it holds back what is read and written,
// which gRPC's flow control bounds, and also its own closing.
type wire struct {
	net.Conn
	address string
	closed  chan struct{}

	// writing keeps writes in order, and is taken before mu.
	writing sync.Mutex
	mu      sync.Mutex
	// resumed is nil unless the wire is suspended.
	resumed chan struct{}
	unsent  []byte
}

func (w *wire) suspend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.resumed == nil {
		w.resumed = make(chan struct{})
	}
}

func (w *wire) resume() {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	resumed, unsent := w.resumed, w.unsent
	w.resumed, w.unsent = nil, nil
	w.mu.Unlock()
	if resumed == nil {
		return
	}
	close(resumed)
	_, _ = w.Conn.Write(unsent) // The next read reports a failure.
	if w.isClosed() {
		_ = w.Conn.Close()
	}
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.mu.Lock()
	resumed := w.resumed
	w.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-w.closed:
			return 0, net.ErrClosed
		}
	}
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	suspended := w.resumed != nil
	if suspended {
		w.unsent = append(w.unsent, p...)
	}
	w.mu.Unlock()
	if suspended {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

func (w *wire) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isClosed() {
		close(w.closed)
	}
	if w.resumed != nil {
		return w.SetReadDeadline(time.Unix(0, 0)) // Wakes the reader, and tells the peer nothing.
	}
	return w.Conn.Close()
}

func (w *wire) isClosed() bool {
	select {
	case <-w.closed:
		return true
	default:
		return false
	}
}

// isGone reports whether the wire is closed, and the peer has been told.
func (w *wire) isGone() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.isClosed() && w.resumed == nil
}
