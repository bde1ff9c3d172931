package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	callers, clients = 256, 8
	registrations    = 20_000
	// longTimeout outlasts any measure, and is the longest that Rollcall allows by default.
	longTimeout = time.Minute
	// toleratedErrors is the share of calls that may fail before a figure is void.
	toleratedErrors = 0.01
)

// errWrong marks an answer that voids a figure, however rare it is.
var errWrong = errors.New("wrong answer")

// A workload is a call for each caller to repeat, and a check of what they leave behind.
type workload struct {
	calls  []func() error
	verify func() error
}

// A job sets up a workload in a set, with its callers spread over the clients.
type job func(t *trial, conns []conn, set string, callers int) (workload, error)

// writes gives each caller its own item. Each write must get a new revision, so none was merged
// with another, and the last ones must be there at the end.
func writes(t *trial, conns []conn, set string, callers int) (workload, error) {
	w, last := workload{calls: make([]func() error, callers)}, make([]int, callers)
	w.verify = func() error {
		values, err := conns[0].load(t.ctx, set, callers)
		if err != nil {
			return err
		}
		return checkValues(values, callers, func(n int) int { return last[n] })
	}
	return w, each(callers, setupWidth, func(n int) error {
		write, err := conns[n%len(conns)].writer(t.ctx, owner{set, n})
		if err != nil {
			return err
		}
		var before int64
		w.calls[n] = func() error {
			revision, err := write(t.ctx, valueOf(last[n]+1))
			if err != nil {
				return err
			}
			if revision <= before {
				return fmt.Errorf("%w: a write got revision %d after %d", errWrong, revision, before)
			}
			before = revision
			last[n]++
			return nil
		}
		return w.calls[n]()
	})
}

// reads gives each caller its own value, and checks every answer.
func reads(t *trial, conns []conn, set string, callers int) (workload, error) {
	w := workload{calls: make([]func() error, callers), verify: func() error { return nil }}
	return w, each(callers, setupWidth, func(n int) error {
		want := valueOf(n)
		read, err := conns[n%len(conns)].reader(t.ctx, owner{set, n}, want)
		w.calls[n] = func() error {
			got, err := read(t.ctx)
			if err == nil && got != want {
				return fmt.Errorf("%w: read %q, not %q", errWrong, got, want)
			}
			return err
		}
		return err
	})
}

// joins has each call register a new member. All must be alive at the end.
func joins(t *trial, conns []conn, set string, callers int) (workload, error) {
	var next, joined atomic.Int64
	w := workload{verify: func() error {
		count, err := conns[0].members(t.ctx, set)
		return errors.Join(err, expect("members", count, int(joined.Load())))
	}}
	for n := range callers {
		w.calls = append(w.calls, func() error {
			err := conns[n%len(conns)].join(t.ctx, owner{set, int(next.Add(1))})
			if err == nil {
				joined.Add(1)
			}
			return err
		})
	}
	return w, nil
}

func (t *trial) setUp(j job, to target, callers int) (workload, error) {
	conns, set, err := t.open(to, min(clients, callers))
	if err != nil {
		return workload{}, err
	}
	return j(t, conns, set, callers)
}

// A tally is what came of driving a workload.
type tally struct {
	// took holds the milliseconds of each call that succeeded.
	took    []float64
	failed  int
	elapsed time.Duration
}

// drive has every caller make one call after another, for the time or until it has made the most.
func (t *trial) drive(calls []func() error, d time.Duration, most int) (tally, error) {
	took, failures := make([][]float64, len(calls)), make([][]error, len(calls))
	var callers sync.WaitGroup
	began := time.Now()
	for n, call := range calls {
		callers.Go(func() {
			for made, sent := 0, time.Since(began); made < most && sent < d && t.ctx.Err() == nil; made++ {
				err := call()
				answered := time.Since(began)
				if err != nil {
					failures[n] = append(failures[n], err)
				} else {
					took[n] = append(took[n], millis(answered-sent))
				}
				sent = answered
			}
		})
	}
	callers.Wait()
	elapsed, failed := time.Since(began), slices.Concat(failures...)
	sum := tally{slices.Concat(took...), len(failed), elapsed}
	for _, err := range failed {
		if errors.Is(err, errWrong) || float64(sum.failed) > toleratedErrors*float64(len(sum.took)) {
			return sum, fmt.Errorf("%d calls failed and %d succeeded: %w", sum.failed, len(sum.took), err)
		}
	}
	if len(sum.took) == 0 {
		return sum, errors.New("no call was made")
	}
	return sum, nil
}

// timeCalls warms a workload up, drives it and verifies it. It records the p99, and leaves the
// main figure to the caller.
func (t *trial) timeCalls(measure string, w workload, d time.Duration, most int) (sum tally, err error) {
	if _, err := t.drive(w.calls, t.warmUp(300*time.Millisecond, time.Second), most); err != nil {
		return sum, err
	}
	err = t.profiled(measure, min(d, t.phase), func() (err error) {
		sum, err = t.drive(w.calls, d, most)
		return err
	})
	if err == nil {
		err = w.verify()
	}
	if err == nil {
		t.record(measure+"-p99", quantile(sum.took, 0.99), sum.failed)
	}
	return sum, err
}

func (t *trial) recordRate(measure string, j job, to target, d time.Duration, most int) error {
	w, err := t.setUp(j, to, callers)
	if err != nil {
		return err
	}
	sum, err := t.timeCalls(measure, w, d, most)
	if err == nil {
		t.record(measure, float64(len(sum.took))/sum.elapsed.Seconds(), sum.failed)
	}
	return err
}

func rate(measure string, j job, via via) func(*trial) error {
	return func(t *trial) error {
		to, d := t.target(), t.phase
		if to.via = via; via != viaClient {
			d /= 2
		}
		return t.recordRate(measure, j, to, d, math.MaxInt)
	}
}

// registerRate takes a count and not a time, so that the faster system is not left with more members.
func registerRate(t *trial) error {
	to := t.target()
	to.Terms.Timeout = longTimeout
	return t.recordRate("register-rate", joins, to, patience, scaled(t, registrations/callers))
}

func latency(measure string, j job) func(*trial) error {
	return func(t *trial) error {
		w, err := t.setUp(j, t.target(), 1)
		if err != nil {
			return err
		}
		sum, err := t.timeCalls(measure, w, t.phase/2, math.MaxInt)
		if err == nil {
			t.record(measure, median(sum.took), sum.failed)
		}
		return err
	}
}

func warmForSpeed(t *trial) error { return t.warm(callers/2, t.warmUp(time.Second, 12*time.Second)) }
func warmForFaults(t *trial) error {
	return t.warm(clients, t.warmUp(300*time.Millisecond, 2*time.Second))
}

// warm runs as many writers as readers.
func (t *trial) warm(callers int, d time.Duration) error {
	var calls []func() error
	for _, j := range []job{writes, reads} {
		w, err := t.setUp(j, t.target(), callers)
		if err != nil {
			return err
		}
		calls = append(calls, w.calls...)
	}
	_, err := t.drive(calls, d, math.MaxInt)
	return err
}
