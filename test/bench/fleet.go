package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	fleetSize = 5000
	// beatTolerance is how far the beats that a leader answered may be from one a second for each member.
	beatTolerance = 0.15
)

// A beatingFleet is members that beat once a second, each on its own connection.
type beatingFleet struct {
	*host
	watcher conn
	set     string
	size    int
}

func (t *trial) startFleet() (*beatingFleet, error) {
	conns, set, err := t.open(t.target(), 1)
	if err != nil {
		return nil, err
	}
	f := &beatingFleet{watcher: conns[0], set: set, size: scaled(t, fleetSize)}
	f.host, err = t.startHost(set, 0, f.size, t.beating())
	return f, err
}

func (f *beatingFleet) allAlive(ctx context.Context) error {
	count, err := f.watcher.members(ctx, f.set)
	return errors.Join(err, expect("living members", count, f.size))
}

// idle measures a cluster that has never had a client.
func idle(t *trial) error {
	sleep.For(t.ctx, t.warmUp(time.Second, 2*time.Second))
	return t.profiled("idle-cpu", t.phase, func() error {
		used, err := t.cpuDuring(t.phase)
		largest, _, failure := t.rss()
		if err = errors.Join(err, failure); err == nil {
			t.record("idle-cpu", 100*used.Seconds()/t.phase.Seconds(), 0)
			t.record("idle-memory", largest, 0)
		}
		return err
	})
}

func (t *trial) cpuDuring(d time.Duration) (time.Duration, error) {
	before, err := t.cpu()
	sleep.For(t.ctx, d)
	after, failure := t.cpu()
	return after - before, errors.Join(err, failure)
}

func fleet(t *trial) error {
	f, err := t.startFleet()
	if err != nil {
		return err
	}
	defer f.stop()
	sleep.For(t.ctx, time.Second+t.warmUp(time.Second, 7*time.Second))
	if t.wants(t.contender, "beat-cpu", "member-memory", "member-memory-total") {
		// Whole seconds hold the same number of beats wherever they begin.
		window := max(time.Second, (2 * t.phase).Round(time.Second))
		err = t.profiled("beat-cpu", window, func() error { return t.beatCost(f, window) })
	}
	if t.wants(t.contender, "mass-failure") {
		err = errors.Join(err, t.profiled("mass-failure", t.beating().Timeout+time.Second, func() error { return t.massFailure(f) }))
	}
	return err
}

func (t *trial) beatCost(f *beatingFleet, window time.Duration) error {
	before, err1 := t.beats(t.ctx, t.head, f.host)
	used, err2 := t.cpuDuring(window)
	after, err3 := t.beats(t.ctx, t.head, f.host)
	leader, err4 := t.head.rss()
	_, total, err5 := t.rss()
	if err := errors.Join(err1, err2, err3, err4, err5, f.allAlive(t.ctx)); err != nil {
		return err
	}
	beats, due := after-before, float64(f.size)*window.Seconds()
	if math.Abs(beats/due-1) > beatTolerance {
		return fmt.Errorf("the leader answered %.0f beats where %.0f were due", beats, due)
	}
	t.record("beat-cpu", 1000*millis(used)/beats, 0)
	t.record("member-memory", leader, 0)
	t.record("member-memory-total", total, 0)
	return nil
}

// massFailure times from the end of the last member's timeout until a watcher knows that all are dead.
func (t *trial) massFailure(f *beatingFleet) error {
	var mu sync.Mutex
	dead, allDead := map[int]bool{}, make(chan time.Time, 1)
	err := f.watcher.watchMembers(t.ctx, f.set, f.size, func(n int, isDead bool) {
		mu.Lock()
		defer mu.Unlock()
		if isDead && !dead[n] {
			if dead[n] = true; len(dead) == f.size {
				allDead <- time.Now()
			}
		}
	})
	if err = errors.Join(err, f.allAlive(t.ctx)); err != nil {
		return err
	}
	lastBeat, err := f.die(t.ctx)
	if err != nil {
		return err
	}
	told, ok := receive(t.ctx, allDead)
	if !ok {
		return errors.New("the watcher was not told of every death")
	}
	late := told.Sub(lastBeat) - t.beating().Timeout
	if late <= 0 {
		return fmt.Errorf("all were reported dead %v before the last timeout had passed", -late)
	}
	t.record("mass-failure", millis(late), 0)
	return nil
}
