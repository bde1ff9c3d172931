package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	victimsPerFault = 9
	// equalTimeout is the shortest that every system allows on its defaults.
	equalTimeout = 4 * time.Second
	// faultSpan spreads the faults over the slowest timer that bears on them, ZooKeeper's tick.
	faultSpan = zookeeperTick
)

// A victim is a member in a process of its own, and what is to befall it.
type victim struct {
	measure string
	fault   syscall.Signal
	timeout time.Duration
	// untilDead does not take suspicion for an answer.
	untilDead bool

	host   *host
	struck time.Time
	told   chan time.Time
	once   sync.Once
}

// memberFaults strikes the victims of all three measures one by one, in a random order, and times
// how long a watcher takes to learn of each. They wait out their timeouts side by side.
func memberFaults(t *trial) error {
	var victims []*victim
	for quick := t.quickTimeout(t.Tuned); len(victims) < 3*scaled(t, victimsPerFault); {
		victims = append(victims,
			&victim{measure: "member-crash", fault: syscall.SIGKILL, timeout: quick},
			&victim{measure: "member-freeze", fault: syscall.SIGSTOP, timeout: quick},
			&victim{measure: "member-dead", fault: syscall.SIGKILL, timeout: equalTimeout, untilDead: true})
	}
	victims = slices.DeleteFunc(victims, func(v *victim) bool { return !t.wants(t.contender, v.measure) })
	conns, set, err := t.open(t.target(), 1)
	if err != nil {
		return err
	}
	for n, v := range victims {
		if v.host, err = t.startHost(set, n, 1, terms{Timeout: v.timeout}); err != nil {
			return err
		}
		defer v.host.stop()
		v.told = make(chan time.Time, 1)
	}
	err = conns[0].watchMembers(t.ctx, set, len(victims), func(n int, dead bool) {
		if v := victims[n]; dead || !v.untilDead {
			v.once.Do(func() { v.told <- time.Now() })
		}
	})
	if err != nil {
		return err
	}
	sleep.For(t.ctx, 2*calm)
	return t.profiled("member-crash", faultSpan, func() error {
		for _, n := range rand.Perm(len(victims)) {
			sleep.For(t.ctx, faultSpan/time.Duration(len(victims)))
			victims[n].struck = time.Now()
			if err := victims[n].host.Signal(victims[n].fault); err != nil {
				return err
			}
		}
		for _, v := range victims {
			switch told, ok := receive(t.ctx, v.told); {
			case !ok:
				return fmt.Errorf("the watcher was never told of a %s", v.measure)
			case told.Before(v.struck):
				t.results.figure(v.measure, t.contender).Errors++ // A false alarm is no sample.
			default:
				t.record(v.measure, millis(told.Sub(v.struck)), 0)
			}
		}
		return nil
	})
}
