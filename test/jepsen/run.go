//go:build linux

// Package jepsen runs workloads against real controllers while a seeded schedule of faults is
// injected, and has package check judge what happened. "make jepsen" is the way in.
//
// A fault or a workload is one file, which registers it from init.
package jepsen

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
	"github.com/rollcall/rollcall/test/harness"
	"github.com/rollcall/rollcall/test/jepsen/check"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/report"
)

// ConfigVariable holds a run's Config, as JSON.
const ConfigVariable = "JEPSEN_CONFIG"

const (
	// checkerPatience bounds the search for linearizations.
	checkerPatience = time.Minute
	// earlyCheckInterval is how often a run that stops early looks for a violation.
	earlyCheckInterval = 2 * time.Second
	// The test has stalled if a sleep of stallTick takes more than twice as long.
	stallTick = 20 * time.Millisecond
	// raceSlowdown stretches the workloads' pauses under the race detector.
	raceSlowdown = 3
)

// A Config describes one run.
type Config struct {
	Seed     uint64
	Duration time.Duration
	// Faults is a list of names of faults or layers; see Select.
	Faults string
	// Namespaces gives each node a network namespace, with nftables in place of the proxy. The
	// process must have an empty network namespace of its own.
	Namespaces bool
	// StopAt names checks whose first violation ends the run.
	StopAt []string
	// Dir is where the history, the logs and the report go.
	Dir string
}

// A run is what faults and workloads share.
type run struct {
	Config
	*history.Recorder
	*cluster
	// second mirrors the cluster. A run that hunts a planted bug goes without it.
	second  *cluster
	network *network
	stints  stints

	// work ends when the workloads must stop, and ctx once the readers of the feed have seen all of it.
	work, ctx      context.Context
	working, tasks sync.WaitGroup
	// doomed is set once there is no point in going on.
	doomed atomic.Bool
	// pace stretches the pauses between operations.
	pace time.Duration
	// watched is the time up to which stalls are recorded, and lag how late sleepers have lately woken.
	watched, lag atomic.Int64
	// values numbers what is written.
	values atomic.Uint64
	// undoAgain takes back changes of voters whose calls went unanswered, and so may land after the
	// fault has healed. Only the nemesis uses it.
	undoAgain []func() error
}

// Run performs a run, leaves its files in config.Dir, and fails the test for each violation.
func Run(t *testing.T, config Config) {
	chosen, err := Select(config.Faults, config.Namespaces)
	harness.Must(t, err)
	r := &run{Config: config, Recorder: history.NewRecorder(), pace: 1}
	if harness.Race() {
		r.pace = raceSlowdown
	}
	r.plan(t)
	defer r.saveLogs(config.Dir)
	r.exercise(chosen)

	h := r.Copy()
	verdict := check.All(h, checkerPatience)
	harness.Must(t, report.Write(config.Dir, config.Seed, r.command(), h, verdict))
	for _, result := range verdict.Results {
		for _, violation := range result.Violations {
			t.Errorf("%s: %s", result.Name, violation)
		}
	}
}

func (r *run) command() string {
	return fmt.Sprintf("make jepsen SEED=%d DURATION=%v FAULTS=%q RACE=%t NETNS=%t", r.Seed, r.Duration, r.Faults, harness.Race(), r.Namespaces)
}

// exercise runs the workloads and the faults. A run that is doomed gets no Length, since it has no proper end.
func (r *run) exercise(chosen []string) {
	ctx, stop := context.WithCancel(context.Background())
	work, finish := context.WithCancel(ctx)
	defer finish()
	r.ctx, r.work = ctx, work
	r.stints.begin(work)
	defer r.tasks.Wait()
	defer r.working.Wait()
	defer stop()
	r.tasks.Go(r.watchStalls)
	if r.recover(); r.doomed.Load() {
		return
	}
	if len(r.StopAt) > 0 {
		r.tasks.Go(r.checkEarly)
	}
	for _, w := range workloads {
		r.Edit(func(h *history.History) { h.Expected = append(h.Expected, w.kinds...) })
		w.start(r)
	}
	r.torment(chosen)
	if r.doomed.Load() {
		return
	}
	finish()
	r.working.Wait()
	last, err := r.lastWrite()
	stop()
	r.tasks.Wait()
	if err = errors.Join(err, r.inspect(last)); err != nil {
		r.trouble("at the end: %v", err)
	}
	r.Edit(func(h *history.History) { h.Length = r.Now() })
}

func (r *run) watchStalls() {
	for last := r.Now(); sleep.For(r.ctx, stallTick); {
		now := r.Now()
		if now-last > 2*stallTick {
			r.Edit(func(h *history.History) {
				h.Stalls = append(h.Stalls, history.Span{From: last + stallTick, Until: now})
			})
		}
		r.watched.Store(int64(now))
		r.lag.Store((r.lag.Load()*7 + int64(now-last-stallTick)) / 8)
		last = now
	}
}

func (r *run) checkEarly() {
	for sleep.For(r.ctx, earlyCheckInterval) {
		if slices.ContainsFunc(check.All(r.Copy(), checkerPatience).Failed(), func(name string) bool { return slices.Contains(r.StopAt, name) }) {
			r.doomed.Store(true)
		}
	}
}

// trouble records a violation that needs no checker.
func (r *run) trouble(format string, args ...any) {
	text := fmt.Sprintf("at %.3fs: ", r.Now().Seconds()) + fmt.Sprintf(format, args...)
	r.Edit(func(h *history.History) { h.Troubles = append(h.Troubles, text) })
}

// dice are the random choices of one goroutine, which follow from the seed and a name.
type dice struct{ *rand.Rand }

func newDice(seed uint64, name string) dice {
	hash := fnv.New64()
	hash.Write([]byte(name))
	return dice{rand.New(rand.NewPCG(seed, hash.Sum64()))}
}

// oneIn is true once in n times.
func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

func pick[T any](d dice, list ...T) T { return list[d.IntN(len(list))] }

func shuffled[T any](d dice, list []T) (mixed []T) {
	for _, i := range d.Perm(len(list)) {
		mixed = append(mixed, list[i])
	}
	return mixed
}

// await polls a condition for as long as the cluster has to recover, stalls aside, and returns its last error.
func (r *run) await(condition func() error) error {
	const pollInterval = 20 * time.Millisecond
	for began := r.Now(); ; time.Sleep(pollInterval) {
		err, waited := condition(), time.Duration(0)
		r.Edit(func(h *history.History) {
			// A stall that has only just ended is not in the history yet, so time counts up to the last look for one.
			span := history.Span{From: began, Until: time.Duration(r.watched.Load())}
			waited = span.Until - span.From - h.Stalled(span)
		})
		if err == nil || waited > check.RecoveryTime || r.doomed.Load() {
			return err
		}
	}
}
