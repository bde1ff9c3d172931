package raftnode

import (
	"fmt"
	"sync"
)

type proposal struct {
	command []byte
	done    func(result any, err error)
}

// The classes of command, in the order in which they enter an entry.
const (
	classUrgent = iota
	classOrdinary
	classLarge
	classes
)

const (
	largeCommandBytes = 256 << 10

	// Bounds on what waits in one class.
	maxQueuedCommands = 1 << 16
	maxQueuedBytes    = 32 << 20

	// Bounds on what one class adds to an entry, beyond its first command.
	maxBatchCommands = 4096
	maxBatchBytes    = 512 << 10

	// maxEntryBytes is above any entry that those bounds allow.
	maxEntryBytes = classes * MaxCommandBytes
)

// queue holds proposals until the next entry. Every entry takes from every
// class, so none can starve another.
type queue struct {
	bell bell

	mu      sync.Mutex
	waiting [classes][]proposal
	bytes   [classes]int
	count   int
	closed  bool
}

func (q *queue) push(p proposal, urgent bool) error {
	size, class := len(p.command), classOrdinary
	switch {
	case size > MaxCommandBytes:
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, MaxCommandBytes)
	case urgent:
		class = classUrgent
	case size > largeCommandBytes:
		class = classLarge
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return ErrNotLeader
	case len(q.waiting[class]) >= maxQueuedCommands || q.bytes[class]+size > maxQueuedBytes:
		return ErrBusy
	}
	q.waiting[class] = append(q.waiting[class], p)
	q.bytes[class] += size
	if q.count++; q.count == 1 {
		q.bell.ring()
	}
	return nil
}

func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count == 0
}

// pop returns the commands of the next entry.
func (q *queue) pop() []proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := make([]proposal, 0, min(q.count, maxBatchCommands))
	for class, waiting := range q.waiting {
		n, size := 0, 0
		for n < min(len(waiting), maxBatchCommands) && (n == 0 || size+len(waiting[n].command) <= maxBatchBytes) {
			size += len(waiting[n].command)
			n++
		}
		batch = append(batch, waiting[:n]...)
		left := copy(waiting, waiting[n:])
		clear(waiting[left:])
		q.waiting[class] = waiting[:left]
		q.bytes[class] -= size
	}
	if q.count -= len(batch); q.count > 0 {
		q.bell.ring()
	}
	return batch
}

// close refuses further proposals and returns those that were waiting.
func (q *queue) close() (left []proposal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, waiting := range q.waiting {
		left = append(left, waiting...)
	}
	q.waiting, q.count, q.closed = [classes][]proposal{}, 0, true
	return left
}
