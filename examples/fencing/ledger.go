package main

import (
	"fmt"
	"sync"
)

// A ledger is a resource that only a role's primary may write. It needs no controller: tokens only
// rise, so it remembers the highest that it has seen and refuses lower ones.
type ledger struct {
	// One lock covers the check and the write. A real resource stores the token durably, in the
	// same transaction as the write.
	mu      sync.Mutex
	highest uint64
	lines   []string
}

func (l *ledger) append(token uint64, line string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token < l.highest {
		return fmt.Errorf("token %d is fenced off by token %d", token, l.highest)
	}
	l.highest, l.lines = token, append(l.lines, line)
	return nil
}
