package main

import (
	"context"
	"fmt"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

// eventually polls check until it passes, and returns its last error when patience runs out.
func eventually(ctx context.Context, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		if err := check(); err == nil || time.Now().After(deadline) || !sleep.For(ctx, pollInterval) {
			return err
		}
	}
}

func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("found %d %s, not %d", got, what, want)
	}
	return nil
}

// receive reports false if the channel is closed, or ctx or patience ends first.
func receive[T any](ctx context.Context, from <-chan T) (value T, ok bool) {
	select {
	case value, ok = <-from:
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return value, ok
}
