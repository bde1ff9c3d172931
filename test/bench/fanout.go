package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	watchers = 1000
	// fanOutPause lets one write's aftermath pass before the next.
	fanOutPause = 5 * time.Millisecond
)

// An audience counts the watchers that have yet to see a value.
type audience struct {
	value   string
	waiting atomic.Int64
	// reached gets the time at which the last one saw it.
	reached chan time.Time
}

// fanOut times one write at a time, from its sending until every watcher holds its value. The
// watchers are spread over the given number of clients, and the writer has another.
func fanOut(measure string, clients int) func(*trial) error {
	return func(t *trial) error {
		count := scaled(t, watchers)
		conns, set, err := t.open(t.target(), 1+min(clients, count))
		if err != nil {
			return err
		}
		write, err := conns[0].writer(t.ctx, owner{set, 0})
		if err != nil {
			return err
		}
		var current atomic.Pointer[audience]
		var deliveries atomic.Int64
		current.Store(new(audience))
		err = each(count, setupWidth, func(n int) error {
			return conns[1+n%(len(conns)-1)].watch(t.ctx, owner{set, 0}, func(value string) {
				deliveries.Add(1)
				if a := current.Load(); value == a.value && a.waiting.Add(-1) == 0 {
					a.reached <- time.Now()
				}
			})
		})
		if err != nil {
			return err
		}
		written := 0
		rounds := func(d time.Duration) (took []float64, err error) {
			for began := time.Now(); len(took) == 0 || time.Since(began) < d; sleep.For(t.ctx, fanOutPause) {
				written++
				a := &audience{value: valueOf(written), reached: make(chan time.Time, 1)}
				a.waiting.Store(int64(count))
				current.Store(a)
				sent := time.Now()
				if _, err := write(t.ctx, a.value); err != nil {
					return nil, err
				}
				reached, ok := receive(t.ctx, a.reached)
				if !ok {
					return nil, fmt.Errorf("%d of %d watchers did not see write %d", a.waiting.Load(), count, written)
				}
				took = append(took, millis(reached.Sub(sent)))
			}
			return took, nil
		}
		if _, err := rounds(t.warmUp(300*time.Millisecond, 1500*time.Millisecond)); err != nil {
			return err
		}
		d := t.phase
		if clients < watchers {
			d /= 4
		}
		return t.profiled(measure, d, func() error {
			took, err := rounds(d)
			if err != nil {
				return err
			}
			if err := expect("deliveries", int(deliveries.Load()), written*count); err != nil {
				return err
			}
			t.record(measure, median(took), 0)
			t.record(measure+"-p99", quantile(took, 0.99), 0)
			return nil
		})
	}
}
