package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

const (
	// attemptInterval is how often a new write is tried while there is no leader.
	attemptInterval = 5 * time.Millisecond
	// A fault comes after a calm of one to two times this, so it keeps step with no timer.
	calm = 150 * time.Millisecond
)

func leaderCrash(t *trial) error { return t.repeatFailover("leader-crash", syscall.SIGKILL) }

func leaderFreeze(t *trial) error { return t.repeatFailover("leader-freeze", syscall.SIGSTOP) }

// repeatFailover fails one leader after another, and brings each back, for two phases.
func (t *trial) repeatFailover(measure string, fault syscall.Signal) error {
	for began := time.Now(); ; {
		err := t.failover(measure, fault)
		if err == nil {
			t.head, err = t.leader(t.ctx)
		}
		if err != nil || time.Since(began) > 2*t.phase {
			return err
		}
	}
}

func leaderCrashWithFleet(t *trial) error {
	f, err := t.startFleet()
	if err != nil {
		return err
	}
	defer f.stop()
	sleep.For(t.ctx, scaled(t, time.Second))
	if t.head, err = t.leader(t.ctx); err != nil {
		return err
	}
	if err := f.allAlive(t.ctx); err != nil {
		return err
	}
	return t.failover("leader-crash-5000", syscall.SIGKILL)
}

// failover records the time from the fault to the first acknowledgement of a write that was sent
// after it, and then resumes or restarts the node.
func (t *trial) failover(measure string, fault syscall.Signal) error {
	old, to := t.head, t.target()
	// A peer's client is spared finding out that its server is gone. Rollcall's finds the leader itself.
	if to.Eager = true; t.peer() {
		to.Addresses = to.Addresses[1:]
	}
	conns, set, err := t.open(to, 1)
	if err != nil {
		return err
	}
	defer t.hangUp()
	write, err := conns[0].writer(t.ctx, owner{set, 0})
	if err != nil {
		return err
	}
	if _, err := write(t.ctx, valueOf(0)); err != nil {
		return err
	}
	sleep.For(t.ctx, calm+rand.N(calm))
	if leads, err := t.leads(t.ctx, old); err != nil || !leads {
		t.results.figure(measure, t.contender).Errors++ // It lost its place unprompted, so there is no sample.
		return err
	}

	struck := time.Now()
	if err := old.Signal(fault); err != nil {
		return err
	}
	// A process runs on until one of its threads has taken a SIGSTOP.
	for fault == syscall.SIGSTOP && !strings.HasPrefix(old.status("State"), "T") && sleep.For(t.ctx, time.Millisecond) {
	}
	acknowledged, ok := firstWrite(t.ctx, write)
	if !ok {
		return errors.New("no write was acknowledged after the fault")
	}
	if _, err := t.leaderAmong(t.ctx, t.others(old)); err != nil {
		return err
	}
	t.record(measure, millis(acknowledged.Sub(struck)), 0)
	if fault == syscall.SIGSTOP {
		return old.Signal(syscall.SIGCONT)
	}
	old.stop()
	return t.startNode(old)
}

// firstWrite returns when a write is first acknowledged. It keeps sending new ones without waiting
// for the earlier, so that no client's timeout or backoff hides a new leader.
func firstWrite(ctx context.Context, write writeFunc) (time.Time, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	acknowledged := make(chan time.Time, 1)
	go func() {
		for n := 1; ctx.Err() == nil; n++ {
			go func() {
				if _, err := write(ctx, valueOf(n)); err == nil {
					select {
					case acknowledged <- time.Now():
					default:
					}
				}
			}()
			sleep.For(ctx, attemptInterval)
		}
	}()
	return receive(ctx, acknowledged)
}
