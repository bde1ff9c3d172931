package run

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/guard"
	"github.com/rollcall/rollcall/internal/sleep"
)

// A lease is a member's lease as the command's guardian is told of it.
type lease struct{ *client.Membership }

// interval is how often the guardian hears of renewals.
func (l lease) interval() time.Duration { return l.SessionTimeout() / 20 }

// slack is how long before the lease ends the command is killed, in case the guardian wakes late.
func (l lease) slack() time.Duration { return l.SessionTimeout() / 20 }

func (l lease) deadline() time.Time { return l.LeaseEnd().Add(-l.slack()) }

// A candidacy runs the command in each of the member's turns as primary.
type candidacy struct {
	*runner
	lease lease
	grace time.Duration
	once  *once // Nil without --once-per.
	// finish ends the candidacy, with the outcome below.
	finish context.CancelFunc
	code   int
	err    error
}

// lead stands for the role until the command exits by itself, or the run is over.
func (r *runner) lead(m *client.Membership) (int, error) {
	grace, err := r.roleGrace(m.SessionTimeout())
	if err != nil {
		return 1, err
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, finish := context.WithCancel(r.ctx)
	defer finish()
	c := &candidacy{runner: r, lease: lease{m}, grace: grace, finish: finish}
	if r.OncePer != 0 {
		if c.once, err = r.arrive(ctx, m); ctx.Err() != nil {
			return 0, nil
		} else if err != nil {
			return 1, err
		}
		watcher.Go(func() {
			if c.once.awaitTaken(ctx) {
				finish()
			}
		})
	}
	err = m.Lead(ctx, r.Role, c.turn, client.Priority(r.Priority), client.StopMargin(grace+c.lease.slack()))
	if ctx.Err() == nil {
		return 1, err
	}
	return c.code, c.err
}

// turn runs the command for one grant. It returns only when the command's whole group is gone.
func (c *candidacy) turn(ctx context.Context, token uint64) error {
	if c.once != nil {
		claimed, err := c.once.claim(ctx, token)
		if err != nil && ctx.Err() != nil {
			return nil //nolint:nilerr // The turn is over, and the next one looks again.
		}
		if c.err = err; !claimed {
			c.finish()
			return nil
		}
	}
	c.Logger.Info("acting as primary", "role", c.Role, "token", token)
	if c.guardian == nil {
		<-ctx.Done()
		return nil
	}
	command := guard.Command{Grace: c.grace, Env: []string{
		"ROLLCALL_ROLE=" + c.Role, "ROLLCALL_FENCING_TOKEN=" + strconv.FormatUint(token, 10)}}
	for {
		result := c.supervise(ctx, command, &c.lease)
		cause := context.Cause(ctx)
		if cause == nil && result.Expired {
			cause = client.ErrLeaseEnding
		}
		switch {
		case cause == nil || c.ctx.Err() != nil || result.Failure != "":
			c.code, c.err = outcome(result)
		case c.once != nil:
			c.err = fmt.Errorf("the job was stopped, and will not run again in this period: %w", cause)
		default:
			level := slog.LevelWarn
			if errors.Is(cause, client.ErrHandover) {
				level = slog.LevelInfo
			}
			c.Logger.Log(ctx, level, "command stopped until the member is primary again", "role", c.Role, "cause", cause)
			// The guardian may have acted on a lease that was renewed a moment later.
			if sleep.For(ctx, c.lease.interval()) {
				continue
			}
			return nil
		}
		c.finish()
		return nil
	}
}
