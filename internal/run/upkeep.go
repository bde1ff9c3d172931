package run

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/itemfile"
	"github.com/rollcall/rollcall/internal/sleep"
)

// announceRetry is the pause after an announcement that failed.
const announceRetry = time.Second

// upkeep keeps the member's items and readiness current until ctx ends. The member is not ready
// before its first items are announced, and a refusal of those is fatal.
func (r *runner) upkeep(ctx context.Context, m *client.Membership) error {
	var tasks errgroup.Group
	if r.items != nil {
		for {
			err := m.Replace(ctx, r.items.Items().List())
			if err == nil {
				break
			}
			if !fault.From(err).Passing() || !sleep.For(ctx, announceRetry) {
				return fmt.Errorf("announcing the items of %s: %w", r.ItemsFile, err)
			}
		}
		tasks.Go(func() error { r.followItems(ctx, m); return nil })
	}
	if r.Member.NotReady {
		r.followCheck(ctx, m)
	}
	return tasks.Wait()
}

func (r *runner) followCheck(ctx context.Context, m *client.Membership) {
	// The cluster is known to hold "ready" only while "sure" is set.
	ready, sure, passed := false, true, true
	for {
		err := r.Check.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		switch {
		case err != nil && passed:
			r.Logger.Warn("check fails; the member is not ready", "err", err)
		case err == nil && !passed:
			r.Logger.Info("check passes; the member is ready")
		}
		if passed = err == nil; passed != ready || !sure {
			call, cancel := context.WithTimeout(ctx, r.CallTimeout)
			ready, sure = passed, m.SetReady(call, passed) == nil
			cancel()
		}
		if r.Check.URL == "" && sure || !sleep.For(ctx, r.Check.Interval) {
			return
		}
	}
}

func (r *runner) followItems(ctx context.Context, m *client.Membership) {
	var warned string
	warn := func(message string, err error) {
		if ctx.Err() == nil && err.Error() != warned {
			warned = err.Error()
			r.Logger.Warn(message, "err", err)
		}
	}
	for due := false; sleep.For(ctx, itemfile.PollInterval); {
		changed, err := r.items.Poll(time.Now())
		if err != nil {
			warn("keeping the earlier items", err)
		}
		if due = due || changed; !due {
			continue
		}
		if err := m.Replace(ctx, r.items.Items().List()); err != nil {
			warn("announcing items failed; trying again", err)
			sleep.For(ctx, announceRetry)
			continue
		}
		due, warned = false, ""
		r.Logger.Debug("items announced", "count", len(r.items.Items()))
	}
}
