package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// stepLimit ends a step that hangs.
	stepLimit = 4 * time.Minute
	// setupWidth is how many calls are in flight while a step is being set up.
	setupWidth = 32
)

// results holds what the steps found.
type results struct {
	figures  map[string]map[contender]*figure
	failures []string
}

func (r *results) figure(measure string, c contender) *figure {
	if r.figures[measure] == nil {
		r.figures[measure] = map[contender]*figure{}
	}
	if r.figures[measure][c] == nil {
		r.figures[measure][c] = new(figure)
	}
	return r.figures[measure][c]
}

// runScenarios runs one cluster at a time. The contenders take turns, and another goes first in
// each run, so that a machine whose speed drifts favours none.
func runScenarios(ctx context.Context, o options) *results {
	r := &results{figures: map[string]map[contender]*figure{}}
	for _, s := range scenarios {
		if o.runs > 0 {
			s.runs = o.runs
		}
		for run := range s.runs {
			first := run % len(contenders)
			for _, c := range slices.Concat(contenders[first:], contenders[:first]) {
				steps := s.stepsFor(o, c)
				if len(steps) == 0 || ctx.Err() != nil {
					continue
				}
				began := time.Now()
				fmt.Fprintf(os.Stderr, "%-6s %d/%d  %-15s ", s.name, run+1, s.runs, c)
				t := &trial{cluster: &cluster{contender: c, system: systems[c.System], options: o, lean: s.lean}, results: r}
				t.runSteps(ctx, s, steps)
				fmt.Fprintf(os.Stderr, " %.0f s\n", time.Since(began).Seconds())
			}
		}
	}
	return r
}

// A trial is one cluster's pass through a scenario.
type trial struct {
	*cluster
	results *results
	sets    int

	// The rest belongs to the present step. Its context ends with it, and its clients are closed.
	ctx   context.Context
	head  *node
	conns []conn
}

func (t *trial) runSteps(ctx context.Context, s scenario, steps []step) {
	defer syscall.Sync() // The next cluster must not pay for this one's dirty pages.
	defer t.stop()
	err := t.start(ctx)
	if err == nil && s.warm != nil {
		err = t.runStep(ctx, s.warm)
	}
	if err != nil {
		t.fail("starting "+s.name, err)
		return
	}
	for _, st := range steps {
		if err := t.runStep(ctx, st.take); err != nil {
			t.fail(strings.Join(st.measures, ", "), err)
		} else {
			fmt.Fprint(os.Stderr, ".")
		}
	}
}

func (t *trial) fail(what string, err error) {
	fmt.Fprintf(os.Stderr, "\n  %s: %v\n", what, err)
	t.results.failures = append(t.results.failures, fmt.Sprintf("%s: %s: %v", t.contender, what, err))
}

func (t *trial) runStep(ctx context.Context, take func(*trial) error) (err error) {
	// The context has no deadline, which gRPC would send with every call.
	ctx, cancel := context.WithCancelCause(ctx)
	defer time.AfterFunc(stepLimit, func() { cancel(fmt.Errorf("the step took over %v", stepLimit)) }).Stop()
	defer debug.FreeOSMemory()
	defer cancel(nil)
	defer t.hangUp()
	t.ctx = ctx
	if t.head, err = t.leader(ctx); err != nil {
		return err
	}
	return errors.Join(take(t), context.Cause(ctx))
}

// hangUp closes the step's clients.
func (t *trial) hangUp() {
	_ = each(len(t.conns), setupWidth, func(i int) error {
		if t.conns[i] != nil {
			t.conns[i].close()
		}
		return nil
	})
	t.conns = nil
}

// target reaches the leader, which saves every system a hop.
func (t *trial) target() target {
	to := target{Addresses: []string{t.head.address}, leaderHTTP: t.head.spare[0]}
	for _, n := range t.others(t.head) {
		to.Addresses = append(to.Addresses, n.address)
	}
	return to
}

// open returns new clients, and a new set for them to work in.
func (t *trial) open(to target, count int) ([]conn, string, error) {
	conns := make([]conn, count)
	err := each(count, setupWidth, func(i int) (err error) {
		conns[i], err = t.dial(t.ctx, to)
		return err
	})
	if t.conns = append(t.conns, conns...); err != nil {
		return nil, "", err
	}
	t.sets++
	set := fmt.Sprint("s", t.sets)
	return conns, set, conns[0].prepare(t.ctx, set)
}

// record adds a value to a measure. failed counts the calls or samples that went wrong on the way.
func (t *trial) record(measure string, value float64, failed int) {
	f := t.results.figure(measure, t.contender)
	f.Values, f.Errors = append(f.Values, value), f.Errors+failed
}

// scaled is the count or time at the chosen scale.
func scaled[N ~int | ~int64](t *trial, n N) N { return max(1, N(float64(n)*t.scale)) }

// warmUp is how long to run before measuring. A JVM compiles as it goes, and needs far longer.
func (t *trial) warmUp(compiled, jvm time.Duration) time.Duration {
	if t.System == zookeeperName {
		return scaled(t, jvm)
	}
	return scaled(t, compiled)
}

// each calls do for 0 to count-1, width at a time, until one fails.
func each(count, width int, do func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(width)
	for i := 0; i < count && failed.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}
