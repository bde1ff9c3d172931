//go:build linux

package jepsen

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rollcall/rollcall/test/jepsen/rig"
)

const (
	maxSyncDelay = 200 * time.Millisecond
	// hangHold outlasts --disk-timeout and the election after it.
	hangHold = 3500 * time.Millisecond
)

func init() {
	faults["disk-slow"] = fault{layer: diskLayer, inject: func(in *injection) (string, error) {
		nodes, delay := in.leaderFirst(in.dice), in.between(maxSyncDelay/20, maxSyncDelay)
		nodes = nodes[:1+in.IntN(len(nodes))]
		for _, n := range nodes {
			in.turn(&n.panel.SyncDelay, int64(delay))
		}
		return fmt.Sprintf("%v, %v a sync", names(nodes...), delay.Round(time.Millisecond)), in.awaitHit(nodes[0].panel.DiskHits.Load)
	}}
	faults["disk-hang"] = fault{layer: diskLayer, hold: hangHold, inject: func(in *injection) (string, error) {
		n := in.victim(in.dice)
		hits := n.panel.DiskHits.Load()
		in.turn(&n.panel.SyncDelay, int64(time.Hour))
		return n.Name, in.awaitHitSince(hits, n.panel.DiskHits.Load)
	}}
	// After a failed sync, Linux drops the pages that it could not write.
	faults["disk-failing"] = fault{layer: diskLayer, inject: func(in *injection) (string, error) {
		n := in.victim(in.dice)
		if err := in.breakDisk(n, pick(in.dice, &n.panel.SyncErrno, &n.panel.WriteErrno), syscall.EIO); err != nil {
			return n.Name, err
		}
		lost, err := in.loseUnsynced(n)
		return n.Name + lost, err
	}}
	faults["disk-full"] = fault{layer: diskLayer, inject: func(in *injection) (string, error) {
		n := in.victim(in.dice)
		return n.Name, in.breakDisk(n, &n.panel.WriteErrno, syscall.ENOSPC)
	}}
	faults["snapshots"] = fault{layer: snapshotLayer, gentle: true, inject: func(in *injection) (string, error) {
		for _, n := range in.nodes {
			in.turn(&n.panel.Snapshots, rig.SnapshotsFrequent)
		}
		return "every node", in.awaitHit(in.victim(in.dice).panel.SnapshotHits.Load)
	}}
}

// turn sets a switch until the fault is healed.
func (in *injection) turn(knob *atomic.Int64, value int64) {
	knob.Store(value)
	in.onHeal(func() error {
		knob.Store(0)
		return nil
	})
}

// breakDisk waits for the node to stop, as it must, and to say why.
func (in *injection) breakDisk(n *node, knob *atomic.Int64, errno syscall.Errno) error {
	n.mayExit = true
	in.turn(knob, int64(errno))
	err := in.await(func() error {
		if n.Running() {
			return errors.New("the node went on")
		}
		return nil
	})
	if err == nil {
		if _, said := n.Process().Stderr.Find(errno.Error()); !said || n.Process().Wait() != 1 {
			in.trouble("%s did not stop cleanly with the cause, %q", n.Name, errno.Error())
		}
	}
	return err
}
