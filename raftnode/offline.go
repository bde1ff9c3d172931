package raftnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/hashicorp/raft"
)

// seedPosition is where a seeded history starts. Its index is above 1, so that a
// server with an empty log can only be sent the snapshot.
var seedPosition = position{index: 2, term: 1}

// Replay feeds the snapshot and the whole log of a stopped node to machine,
// entries that were never committed included. It changes nothing on disk.
func Replay(dir *Dir, machine StateMachine) (Replayed, error) {
	empty := fmt.Errorf("data directory %q holds no Raft state; use the directory of a voter", dir.path)
	if dir.manifest.Load().Generation == 0 {
		return Replayed{}, empty
	}
	c := newCrew()
	defer c.cancel(ErrClosed)
	s, err := inspectStore(c, dir)
	if err != nil {
		return Replayed{}, err
	}
	defer s.db.Close()
	start, end := s.snapshots.newest().position, s.end()
	if s.superseded() {
		end = start
	}
	if end.index == 0 {
		return Replayed{}, empty
	}
	if start.index > 0 {
		_, r, err := s.snapshots.Open(snapshotFile)
		if err != nil {
			return Replayed{}, err
		}
		if err := errors.Join(machine.Restore(r), r.Close()); err != nil {
			return Replayed{}, fmt.Errorf("restore the snapshot: %w", err)
		}
	}
	for index := start.index + 1; index <= end.index; index++ {
		var entry raft.Log
		err := s.read(index, &entry)
		if err == nil && entry.Type == raft.LogCommand {
			_, _, err = applyEntry(machine, &entry)
		}
		if err != nil {
			return Replayed{}, fmt.Errorf("apply log entry %d: %w", index, err)
		}
	}
	return Replayed{LastIndex: end.index, LastTerm: end.term, Configuration: s.logged}, nil
}

// Unbind frees the directory of a stopped node to join another history, if the node has never held
// any Raft state, and reports whether it did.
func Unbind(dir *Dir) (bool, error) {
	c := newCrew()
	defer c.cancel(ErrClosed)
	s, err := inspectStore(c, dir)
	if err != nil {
		return false, err
	}
	used := s.end().index > 0 || s.snapshots.newest().index > 0
	if err := s.db.Close(); err != nil || used {
		return false, err
	}
	return true, dir.advance(0, func(_ string, m *manifest) error {
		m.ClusterID, m.HistoryID = "", ""
		return nil
	})
}

// CheckUnused refuses a path that belongs to a cluster or holds anything else. It accepts what is
// left of a Seed of an unused directory that was cut short.
func CheckUnused(path string) error {
	switch identity, err := ReadIdentity(path); {
	case identity.ClusterID != "":
		return fmt.Errorf("data directory %q already holds node %d of cluster %s; move it aside, or use another", path, identity.Node, identity.ClusterID)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the data directory: %w", err)
	}
	for _, e := range entries {
		if !slices.Contains([]string{lockFile, identityFile + partialSuffix, "lost+found"}, e.Name()) {
			return fmt.Errorf("data directory %q is not empty: it holds %q; use an empty one, or one that does not exist yet", path, e.Name())
		}
	}
	return nil
}

// Seed makes a stopped node's directory a one-voter cluster of a new history
// that holds machine's state. Terms and indexes start again; side files stay.
// A crash leaves the old contents or the new.
func Seed(dir *Dir, clusterID, historyID string, machine StateMachine) error {
	if clusterID == "" || historyID == "" {
		return errNoClusterID
	}
	if historyID == dir.Identity().HistoryID {
		return errors.New("a seeded cluster needs a new history id, or its old voters could rejoin")
	}
	c := newCrew()
	defer c.cancel(ErrClosed)
	return dir.advance(seedPosition.term, func(path string, m *manifest) error {
		m.ClusterID, m.HistoryID = clusterID, historyID
		sink, err := (&snapshots{crew: c, dir: dir, path: path}).create(snapshotInfo{
			position:      seedPosition,
			configuration: Configuration{Index: seedPosition.index, Voters: []ID{m.identity().ID}},
		})
		if err != nil {
			return err
		}
		if err := machine.Snapshot()(sink); err != nil {
			return errors.Join(fmt.Errorf("write the snapshot: %w", err), sink.Cancel())
		}
		if err := sink.Close(); err != nil {
			return err
		}
		// With the anchor in the log, the loss of the snapshot would be noticed.
		db, err := openBackend(path, false)
		if err != nil {
			return err
		}
		return errors.Join((&store{crew: c, dir: dir, db: db}).StoreLog(anchor(seedPosition)), db.Close())
	})
}
