package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// trimStepBytes keeps each delete short, because appends wait for it.
const trimStepBytes = 2 * segmentBytes

// store is the library's log and stable store. It adds checksums, a cache and a
// stopwatch to the backend, and stops the node at the first failure.
type store struct {
	crew      *crew
	dir       *Dir
	db        backend
	snapshots *snapshots
	logIndex
	ballot

	// logged is the latest configuration that was on disk at the start.
	logged Configuration
	// appending, if set, is told of entries just before they are written.
	appending func(previous position, entries []*raft.Log)
	// live is set once only the library's own goroutines call GetLog.
	live atomic.Bool

	writing      sync.Mutex
	writingSince atomic.Pointer[time.Time]
}

var (
	_ raft.LogStore          = (*store)(nil)
	_ raft.MonotonicLogStore = (*store)(nil)
	_ raft.StableStore       = (*store)(nil)
)

// inspectStore checks the snapshot and every entry, and leaves the store open
// for reading. Opening a corrupt bolt file for writing can crash the process.
func inspectStore(c *crew, dir *Dir) (*store, error) {
	s := &store{crew: c, dir: dir, snapshots: &snapshots{crew: c, dir: dir, path: dir.raftPath()}}
	if err := s.snapshots.load(); err != nil {
		return nil, damaged(dir.path, err)
	}
	if err := s.scan(); err != nil {
		if s.db != nil {
			err = errors.Join(err, s.db.Close())
		}
		return nil, damaged(dir.path, fmt.Errorf("the log: %w", err))
	}
	if first := s.first(); first > s.snapshots.newest().index+1 {
		_ = s.db.Close()
		return nil, damaged(dir.path, fmt.Errorf("the %s that precedes log entry %d is missing", snapshotFile, first))
	}
	return s, nil
}

// survive turns the panics and memory faults that corrupt data causes in bolt and
// the library into an error.
func survive(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("it is corrupt (%v)", p)
		}
	}()
	return read()
}

func (s *store) scan() error {
	return survive(func() error {
		db, err := openBackend(s.dir.raftPath(), true)
		if err != nil {
			return err
		}
		s.db = db
		if owner, err := db.Get([]byte(keyDirectory)); err != nil || string(owner) != s.dir.Identity().Directory {
			return errors.New(logFile + " is not this directory's")
		}
		first, errFirst := db.FirstIndex()
		last, errLast := db.LastIndex()
		if err := errors.Join(errFirst, errLast, s.loadBallot(db)); err != nil {
			return err
		}
		if first > last {
			return errors.New("its entries are out of order")
		}
		snapshot := s.snapshots.newest()
		s.logged = snapshot.configuration
		for index := max(first, 1); index <= last; index++ {
			entry := new(raft.Log)
			if err := s.read(index, entry); err != nil {
				return err
			}
			s.add(entry)
			if entry.Type == raft.LogConfiguration && index > snapshot.index {
				s.logged = fromRaft(index, raft.DecodeConfiguration(entry.Data))
			}
		}
		if s.superseded() {
			s.logged = snapshot.configuration
		}
		return nil
	})
}

// superseded reports whether the log fails to join up with the snapshot, as it
// does if a crash came between installing one and emptying the log.
func (s *store) superseded() bool {
	at := s.snapshots.newest().position
	return at.index > 0 && s.first() <= at.index && !s.holds(at)
}

// openStore checks the directory's Raft state and opens it for writing.
func openStore(c *crew, dir *Dir, wrap func(backend) backend) (*store, error) {
	if dir.manifest.Load().Generation == 0 {
		if err := dir.advance(0, func(string, *manifest) error { return nil }); err != nil {
			return nil, fmt.Errorf("create the log: %w", err)
		}
	}
	s, err := inspectStore(c, dir)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.db.Close(), dir.sweep()); err != nil {
		return nil, fmt.Errorf("tidy the data directory: %w", err)
	}
	db, err := openBackend(dir.raftPath(), false)
	if err != nil {
		return nil, fmt.Errorf("open the log in %q: %w", dir.path, err)
	}
	s.db = wrap(db)
	if s.superseded() {
		if s.DeleteRange(s.first(), s.last.Load()) != nil || s.StoreLog(anchor(s.snapshots.newest().position)) != nil {
			return nil, errors.Join(context.Cause(c.ctx), db.Close())
		}
	}
	return s, nil
}

// anchor stands in the log for the last entry of a snapshot, so that appends
// can be matched against it. It is never sent, as the entry before it is missing.
func anchor(at position) *raft.Log {
	return &raft.Log{Index: at.index, Term: at.term, Type: raft.LogNoop}
}

// writeFailed stops the node. A node that went on without its disk could still win elections.
func writeFailed(c *crew, dir *Dir, err error) error {
	err = fmt.Errorf("cannot write to data directory %q: %w; free some space or repair the disk, then start the node again", dir.path, err)
	c.cancel(err)
	return err
}

func (s *store) write(change func() error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := context.Cause(s.crew.ctx); err != nil {
		return err
	}
	s.writingSince.Store(new(time.Now()))
	defer s.writingSince.Store(nil)
	if err := survive(change); err != nil {
		return writeFailed(s.crew, s.dir, err)
	}
	return nil
}

func (s *store) read(index uint64, entry *raft.Log) error {
	if err := survive(func() error { return s.db.GetLog(index, entry) }); err != nil {
		return fmt.Errorf("entry %d: %w", index, err)
	}
	if entry.Index != index || !bytes.Equal(entry.Extensions, entryChecksum(entry)) {
		return fmt.Errorf("entry %d fails its checksum", index)
	}
	return nil
}

// end returns the position of the last entry, or of the snapshot if that is later.
func (s *store) end() position {
	tip, snapshot := s.tip(), s.snapshots.newest().position
	if tip.index < snapshot.index {
		return snapshot
	}
	return tip
}

// IsMonotonic makes the library empty the log when it installs a snapshot.
func (s *store) IsMonotonic() bool { return true }

func (s *store) FirstIndex() (uint64, error) { return s.first(), nil }

func (s *store) LastIndex() (uint64, error) { return s.last.Load(), nil }

// GetLog leaves the data of older commands on disk, for whole to read. The library never looks at
// it, and after a restart would hold that of the entire log until it was applied.
func (s *store) GetLog(index uint64, entry *raft.Log) error {
	known, ok := s.lookup(index)
	switch {
	case known != nil:
		*entry = *known
		return nil
	case !ok && index > 0 && s.last.Load() == 0 && index == s.snapshots.newest().index:
		// No real entry has term 0, so the anchor conflicts with this one. See inbox.install.
		*entry = *anchor(position{index: index})
		return nil
	case !ok:
		return raft.ErrLogNotFound
	}
	err := s.load(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) && s.live.Load() {
		runtime.Goexit() // The library would panic on the error.
	}
	return err
}

// whole returns an entry from GetLog with its data, unless it has since left the log.
func (s *store) whole(entry *raft.Log) (*raft.Log, error) {
	if entry.Type != raft.LogCommand || len(entry.Data) > 0 {
		return entry, nil
	}
	stored := new(raft.Log)
	err := s.load(entry.Index, stored)
	if err == nil && stored.Term != entry.Term {
		err = raft.ErrLogNotFound
	}
	return stored, err
}

// load reads an entry from disk, and stops the node if it is damaged.
func (s *store) load(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if err == nil {
		return nil
	}
	// The read may have raced with a delete.
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, ok := s.lookup(index); !ok {
		return raft.ErrLogNotFound
	}
	if err = s.read(index, entry); err == nil {
		return nil
	}
	err = damaged(s.dir.path, fmt.Errorf("the log: %w", err))
	s.crew.cancel(err)
	return err
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *store) StoreLogs(entries []*raft.Log) error {
	sealed := make([]*raft.Log, len(entries))
	for i, e := range entries {
		sealed[i] = &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type, Data: e.Data, Extensions: entryChecksum(e)}
	}
	return s.write(func() error {
		if last := s.last.Load(); last > 0 && sealed[0].Index != last+1 {
			return fmt.Errorf("entry %d does not follow entry %d", sealed[0].Index, last)
		}
		if s.appending != nil {
			s.appending(s.end(), sealed)
		}
		if err := s.db.StoreLogs(sealed); err != nil {
			return err
		}
		for _, e := range sealed {
			s.add(e)
		}
		return nil
	})
}

// DeleteRange removes a suffix, in one step. The library's own compaction is
// switched off, so it asks for nothing else.
func (s *store) DeleteRange(from, _ uint64) error {
	return s.write(func() error {
		last := s.last.Load()
		if last == 0 || from > last {
			return nil
		}
		from = max(from, s.first())
		s.dropFrom(from)
		return s.db.DeleteRange(from, last)
	})
}

// trim removes the entries before keep, oldest first, in short steps.
func (s *store) trim(keep uint64) error {
	for more := true; more; {
		err := s.write(func() error {
			first := s.first()
			if more = first < keep && keep <= s.last.Load(); !more {
				return nil
			}
			next := keep
			for next > first+1 && s.cost(first, next-1) > trimStepBytes {
				next -= (next - first) / 2
			}
			s.dropBefore(next)
			return s.db.DeleteRange(first, next-1)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
