package logging

import (
	"bytes"
	"io"
	"time"
)

const (
	maxQueuedLines = 4096
	// flushTime is how long Close waits for a reader that has stopped reading.
	flushTime = time.Second
)

// A Queue is a writer that never blocks. A node logs while it applies the log, so a full pipe or a
// stalled journal must cost lines and not the quorum.
type Queue struct {
	lines         chan []byte
	stop, stopped chan struct{}
}

// NewQueue returns a Queue that writes to w until it is closed.
func NewQueue(w io.Writer) *Queue {
	q := &Queue{lines: make(chan []byte, maxQueuedLines), stop: make(chan struct{}), stopped: make(chan struct{})}
	go func() {
		defer close(q.stopped)
		for {
			select {
			case line := <-q.lines:
				_, _ = w.Write(line) // There is nowhere to report a failure.
			case <-q.stop:
				if len(q.lines) == 0 {
					return
				}
			}
		}
	}()
	return q
}

// Write queues a line, or drops it if the queue is full.
func (q *Queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
	}
	return len(line), nil
}

// Close writes what is queued, unless that takes too long.
func (q *Queue) Close() {
	close(q.stop)
	select {
	case <-q.stopped:
	case <-time.After(flushTime):
	}
}
