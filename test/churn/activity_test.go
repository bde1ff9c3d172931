//go:build linux

package churn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rollcall/rollcall/test/harness"
)

// maxAtOnce bounds the rounds of an activity that overlap.
const maxAtOnce = 256

// An activity is something that is begun again and again, with a new serial number each time.
type activity struct {
	name  string
	every time.Duration
	round func(ctx context.Context, serial int) error

	mu           sync.Mutex
	done, failed int
	lastErr      error
}

// run begins rounds until ctx ends, and lets those under way finish.
func (a *activity) run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	room := make(chan struct{}, maxAtOnce)
	ticks := time.Tick(a.every)
	for serial := 0; ; serial++ {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		select {
		case room <- struct{}{}:
			rounds.Go(func() {
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), harness.Patience)
				defer cancel()
				a.count(a.round(ctx, serial))
				<-room
			})
		default:
			a.count(errors.New("too many rounds are under way"))
		}
	}
}

func (a *activity) count(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.done++
	} else {
		a.failed, a.lastErr = a.failed+1, err
	}
}
