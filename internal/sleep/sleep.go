// Package sleep pauses a loop that ends with a context.
package sleep

import (
	"context"
	"time"
)

// For blocks for the duration, or until ctx ends. It reports whether ctx goes on.
func For(ctx context.Context, d time.Duration) bool { return Unless(ctx, d, nil) }

// Unless is For, but also returns once it can receive from wake.
func Unless(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
