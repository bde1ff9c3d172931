package raftnode

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// fsm adapts the StateMachine to the library, and knows what has really been
// applied: the library's own index only says what has been queued.
type fsm struct {
	n *Node

	applied  atomic.Uint64
	advanced signal
	// configuration is the latest one known to be committed.
	configuration atomic.Pointer[Configuration]
}

var _ raft.ConfigurationStore = (*fsm)(nil)

func (f *fsm) Apply(entry *raft.Log) any {
	n := f.n
	if n.ctx.Err() != nil {
		return nil
	}
	l := n.spell.Load()
	own := l != nil && l.term == entry.Term
	if own {
		l.announceEntry()
	}
	whole, err := n.store.whole(entry)
	if err != nil {
		n.cancel(fmt.Errorf("read log entry %d: %w", entry.Index, err))
		return nil
	}
	results, void, err := applyEntry(n.config.Machine, whole)
	if err != nil {
		n.cancel(fmt.Errorf("apply log entry %d: %w", entry.Index, err))
		return nil
	}
	f.advance(entry.Index)
	if own && !void {
		l.deliver(results)
	}
	if n.snapshotDue() {
		n.compactBell.ring()
	}
	return nil
}

func (f *fsm) StoreConfiguration(index uint64, c raft.Configuration) {
	if f.n.ctx.Err() != nil {
		return
	}
	f.learn(fromRaft(index, c))
	f.advance(index)
	if l := f.n.spell.Load(); l != nil {
		l.pingAll()
	}
}

// learn notes a committed configuration, unless a later one is known.
func (f *fsm) learn(c Configuration) {
	for old := f.configuration.Load(); c.Index > old.Index; old = f.configuration.Load() {
		f.configuration.CompareAndSwap(old, &c)
	}
	f.n.monitor.bell.ring()
}

func (f *fsm) advance(index uint64) {
	f.applied.Store(index)
	f.advanced.fire()
	if !f.n.monitor.view.Load().CaughtUp {
		f.n.monitor.bell.ring()
	}
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	// Once the node has stopped, entries are skipped, so the state is not what the library thinks.
	if err := context.Cause(f.n.ctx); err != nil {
		return nil, err
	}
	write := f.n.config.Machine.Snapshot()
	return persister(func(w io.Writer) error {
		err := write(w)
		if err != nil {
			f.n.cancel(fmt.Errorf("write a snapshot: %w", err))
		}
		return err
	}), nil
}

type persister func(io.Writer) error

func (p persister) Persist(sink raft.SnapshotSink) error {
	return p(&restingWriter{sink, time.Now()})
}

// A snapshot rests after each snapshotStint of work, for as long as it worked or maxSnapshotRest.
// Otherwise it would hold a processor that commits are waiting for, on every node at once.
const (
	snapshotStint   = time.Millisecond
	maxSnapshotRest = 10 * time.Millisecond
)

type restingWriter struct {
	io.Writer
	resumed time.Time
}

func (w *restingWriter) Write(b []byte) (int, error) {
	if worked := time.Since(w.resumed); worked >= snapshotStint {
		time.Sleep(min(worked, maxSnapshotRest))
		w.resumed = time.Now()
	}
	return w.Writer.Write(b)
}

func (persister) Release() {}

func (f *fsm) Restore(r io.ReadCloser) error {
	info := f.n.store.snapshots.newest()
	err := f.n.config.Machine.Restore(r)
	if err == nil {
		_, err = io.Copy(io.Discard, r) // The checksum is tested at the end.
	}
	if err != nil {
		f.n.cancel(fmt.Errorf("restore the snapshot in %q: %w", f.n.config.Dir.path, err))
		return err
	}
	f.learn(info.configuration)
	f.advance(info.index)
	return nil
}
