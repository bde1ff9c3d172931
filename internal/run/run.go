package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/guard"
	"github.com/rollcall/rollcall/internal/itemfile"
)

const (
	// farewellWait bounds the calls that a stopping member makes. Controllers that are away must
	// not hold up a shutdown; they will see the member time out.
	farewellWait = 2 * time.Second
	// leftoverGrace is the grace, with no role and none given, of processes that the command leaves
	// behind, and of a command that has lost its membership.
	leftoverGrace = 5 * time.Second
)

// A stopSignal is the cause with which a run ends on request.
type stopSignal syscall.Signal

func (s stopSignal) Error() string { return "stopped by a signal: " + syscall.Signal(s).String() }

type runner struct {
	Options
	client   *client.Client
	guardian *guard.Guardian // Nil if there is no command.
	items    *itemfile.File  // Nil if there is no file.
	member   atomic.Pointer[client.Membership]

	// ctx ends, with a stopSignal or a fatal error, when the command must stop for good.
	ctx context.Context
	end context.CancelCauseFunc
	// endUpkeep returns once nothing can make the member ready again.
	endUpkeep func()
}

// Run blocks until the command has exited, or with none until a stop signal, and handles this
// process's signals meanwhile. It returns the code to exit with, which is not zero if there is an error.
func Run(c *client.Client, o Options) (code int, err error) {
	r := &runner{Options: o, client: c}
	r.Member.NotReady = o.Check.URL != "" || o.ItemsFile != ""
	if o.ItemsFile != "" {
		if r.items, err = itemfile.Open(o.ItemsFile); err != nil {
			return 1, err
		}
	}
	if len(o.Command) > 0 {
		if _, err := exec.LookPath(o.Command[0]); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return guard.CodeNotFound, err
		} else if err != nil {
			return guard.CodeCannotRun, err
		}
		if r.guardian, err = guard.New(); err != nil {
			return 1, err
		}
		defer r.guardian.Close()
	}
	r.ctx, r.end = context.WithCancelCause(context.Background())
	code, err = r.run()
	if err != nil {
		code = cmp.Or(code, 1)
	}
	return code, err
}

func (r *runner) run() (int, error) {
	var background, upkeep sync.WaitGroup
	joined := make(chan struct{})
	attending, stopAttending := context.WithCancel(r.ctx)
	r.endUpkeep = func() { stopAttending(); upkeep.Wait() }
	finished := make(chan struct{})
	signals := r.notify()
	defer signal.Stop(signals)

	upkeep.Go(func() {
		m, err := r.client.Join(attending, r.Member)
		if err == nil {
			r.member.Store(m)
			r.Logger.Info("joined", "member", m.ID(), "epoch", m.Epoch())
			close(joined)
			background.Go(func() { r.watchMembership(m) })
			err = r.upkeep(attending, m)
		}
		if err != nil && attending.Err() == nil {
			r.end(err)
		}
	})
	background.Go(func() { r.handleSignals(signals, finished) })

	code, err := r.work(joined)
	if cause := context.Cause(r.ctx); cause != nil && !errors.As(cause, new(stopSignal)) {
		code, err = 1, cause
	}
	r.end(nil)
	r.endUpkeep()
	if m := r.member.Load(); m != nil && m.Err() == nil {
		r.farewell("leaving failed; the member will time out", m.Leave)
	}
	close(finished)
	background.Wait()
	return code, err
}

// work waits until the command may start, and sees it through.
func (r *runner) work(joined <-chan struct{}) (int, error) {
	if err := r.awaitCluster(joined); err != nil || r.ctx.Err() != nil {
		return 0, err
	}
	if r.Role != "" {
		return r.lead(r.member.Load())
	}
	if r.guardian == nil {
		<-r.ctx.Done()
		return 0, nil
	}
	return outcome(r.supervise(r.ctx, guard.Command{Grace: cmp.Or(r.StopGrace, leftoverGrace)}, nil))
}

// awaitCluster returns when the member has joined, or the run is over. A command with no role does
// not wait for controllers that are away, but does wait for an earlier holder of its id.
func (r *runner) awaitCluster(joined <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.CallTimeout)
	defer cancel()
	if _, err := r.client.Leader(ctx); err != nil && r.ctx.Err() == nil && r.member.Load() == nil {
		switch err = r.Explain(err); {
		case r.OncePer != 0 || !fault.From(err).Passing():
			return err
		case r.Role == "" && r.guardian != nil:
			r.Logger.Warn("the controllers are away; starting the command, and joining when they are back", "err", err)
			return nil
		}
		r.Logger.Warn("the controllers are away; joining when they are back", "err", err)
	}
	select {
	case <-joined:
	case <-r.ctx.Done():
	}
	return nil
}

func (r *runner) watchMembership(m *client.Membership) {
	select {
	case <-m.Done():
		r.end(fmt.Errorf("the membership is over: %w", m.Err()))
	case <-r.ctx.Done():
	}
}

func (r *runner) notify() chan os.Signal {
	watched := []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}
	if !signal.Ignored(syscall.SIGHUP) { // As under nohup.
		watched = append(watched, syscall.SIGHUP)
	}
	signals := make(chan os.Signal, len(watched))
	signal.Notify(signals, watched...)
	return signals
}

func (r *runner) handleSignals(signals <-chan os.Signal, finished <-chan struct{}) {
	for {
		var sig syscall.Signal
		select {
		case <-finished:
			return
		case received := <-signals:
			sig = received.(syscall.Signal)
		}
		stops := sig == syscall.SIGTERM || sig == syscall.SIGINT || sig == syscall.SIGQUIT
		switch {
		case r.guardian == nil:
			if stops || sig == syscall.SIGHUP {
				r.end(stopSignal(sig))
			}
		case !stops:
			r.guardian.Signal(sig)
		case r.ctx.Err() != nil:
			r.guardian.SignalAll(sig)
		default:
			r.endUpkeep()
			if m := r.member.Load(); m != nil {
				r.farewell("the member could not be made unready", func(ctx context.Context) error { return m.SetReady(ctx, false) })
			}
			r.end(stopSignal(sig))
		}
	}
}

func (r *runner) farewell(failure string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), min(farewellWait, r.CallTimeout))
	defer cancel()
	if err := call(ctx); err != nil && !errors.Is(err, client.ErrLeft) {
		r.Logger.Warn(failure, "err", err)
	}
}

// supervise runs the command once, and asks it to stop when ctx ends. A primary's command is bound
// to the lease, which is nil for any other.
func (r *runner) supervise(ctx context.Context, c guard.Command, l *lease) guard.Result {
	c.Args, c.Env = r.Command, append(c.Env, "ROLLCALL_MEMBER_ID="+r.Member.ID)
	var deadline time.Time
	var renewals <-chan time.Time
	if l != nil {
		deadline, renewals = l.deadline(), time.Tick(l.interval())
	}
	done := r.guardian.Start(c, deadline)
	for stop := ctx.Done(); ; {
		select {
		case result := <-done:
			return result
		case <-renewals:
			r.guardian.Extend(l.deadline())
		case <-stop:
			stop = nil
			sig, requested := errors.AsType[stopSignal](context.Cause(r.ctx))
			switch {
			case !requested:
				r.guardian.Stop(syscall.SIGTERM)
			case l == nil && r.StopGrace == 0:
				r.guardian.SignalAll(syscall.Signal(sig)) // How long it may take is up to whoever asked.
			default:
				r.guardian.Stop(syscall.Signal(sig))
			}
		}
	}
}

func outcome(result guard.Result) (int, error) {
	if result.Failure != "" {
		return result.Code, errors.New(result.Failure)
	}
	return result.Code, nil
}
