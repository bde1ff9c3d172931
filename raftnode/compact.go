package raftnode

import (
	"time"

	"github.com/rollcall/rollcall/internal/sleep"
)

// The library counts entries, which say nothing of size, so its snapshot timer
// and compaction are off. These limits are in the bytes of entryCost.
const (
	// A snapshot is due when the log since the last one outweighs both it and this.
	minSnapshotGapBytes = 8 << 20
	// trailingBytes of log stay behind the snapshot, for followers that return soon.
	trailingBytes = 2 << 20
	// A leader keeps the log for a follower that answers, up to this or twice the snapshot.
	maxHeldBytes = 256 << 20

	trimInterval = time.Second
)

func (n *Node) snapshotDue() bool {
	last := n.store.snapshots.newest()
	return n.store.cost(last.index, n.fsm.applied.Load()) >= max(minSnapshotGapBytes, last.size)
}

// compact takes snapshots and trims the log until the node stops.
func (n *Node) compact() {
	for n.ctx.Err() == nil {
		if n.snapshotDue() {
			// A real failure stops the node. What is left is a race with a change
			// of configuration or a received snapshot, and the next pass tries again.
			if err := n.raft.Snapshot().Error(); err != nil {
				n.log.Debug("snapshot put off", "err", err)
			}
		}
		if keep := n.oldestNeeded(); keep > n.store.first() && n.store.trim(keep) != nil {
			return
		}
		sleep.Unless(n.ctx, trimInterval, n.compactBell)
	}
}

// oldestNeeded returns the index of the first entry to keep.
func (n *Node) oldestNeeded() uint64 {
	last := n.store.snapshots.newest()
	// While a received snapshot is being restored, the log is the library's to empty.
	if last.index == 0 || !n.store.holds(last.position) {
		return 0
	}
	keep := n.store.reachBack(last.index, trailingBytes)
	if l := n.spell.Load(); l != nil && l.ctx.Err() == nil {
		limit := n.store.reachBack(last.index, max(maxHeldBytes, 2*last.size))
		for _, r := range l.roster.Load().replicas {
			if !r.lapsed(time.Now()) {
				keep = min(keep, max(r.progress().MatchIndex, limit))
			}
		}
	}
	return keep
}
