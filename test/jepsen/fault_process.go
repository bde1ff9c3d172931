//go:build linux

package jepsen

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/rig"
)

// cutSyncDelay slows syncs before a power cut, so that it finds a write that is not synced.
const cutSyncDelay = 30 * time.Millisecond

var errAllDown = errors.New("none of them was running")

func init() {
	targets := map[string]func(*injection) []*node{
		"one": func(in *injection) []*node {
			if in.oneIn(6) {
				return []*node{in.observer()}
			}
			return []*node{in.victim(in.dice)}
		},
		"majority": func(in *injection) []*node {
			voters := in.leaderFirst(in.dice)
			return voters[:min(len(voters), in.minority()+1)]
		},
		"all": func(in *injection) []*node { return running(in.nodes) },
	}
	for suffix, target := range targets {
		for prefix, strike := range map[string]func(*injection, []*node) (string, error){"kill-": killNodes, "pause-": pause, "power-cut-": powerCut} {
			faults[prefix+suffix] = fault{layer: processLayer, inject: func(in *injection) (string, error) {
				nodes := target(in)
				detail, err := strike(in, nodes)
				return fmt.Sprint(names(nodes...)) + detail, err
			}}
		}
	}
}

func killNodes(_ *injection, nodes []*node) (string, error) {
	if !kill(nodes...) {
		return "", errAllDown
	}
	return "", nil
}

func pause(in *injection, nodes []*node) (_ string, err error) {
	for _, n := range nodes {
		n.Pause()
		in.onHeal(func() error {
			n.Resume()
			return nil
		})
	}
	for _, n := range nodes {
		err = errors.Join(err, in.await(func() error {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.Process().PID()))
			if err == nil && !strings.Contains(string(stat), ") T ") {
				err = fmt.Errorf("%s is not stopped", n.Name)
			}
			return err
		}))
	}
	return "", err
}

func powerCut(in *injection, nodes []*node) (string, error) {
	for _, n := range nodes {
		if n.panel.SyncDelay.CompareAndSwap(0, int64(cutSyncDelay)) {
			defer n.panel.SyncDelay.Store(0)
		}
	}
	time.Sleep(in.between(2*cutSyncDelay, 6*cutSyncDelay))
	if !kill(nodes...) {
		return "", errAllDown
	}
	return in.loseUnsynced(nodes...)
}

// loseUnsynced takes from dead nodes all that they had not synced, or a random half of it.
func (in *injection) loseUnsynced(nodes ...*node) (string, error) {
	total, all := 0, in.oneIn(2)
	for _, n := range nodes {
		lost, err := rig.PowerCut(n.Dir, func() bool { return all || in.oneIn(2) })
		if total += lost; err != nil {
			return "", err
		}
	}
	return fmt.Sprintf(", which lost %d unsynced pieces", total), nil
}
