package backup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
)

// A Plan says how a new history begins.
type Plan struct {
	// Now is the wall clock, to which the revision jumps.
	Now time.Time
	// MaxSessionTimeout is the longest lease that the old cluster can have granted.
	MaxSessionTimeout time.Duration
	// NoWait grants ids and roles at once, whatever leases may still run.
	NoWait bool
}

// hold returns how long the new history grants nothing. The state may show longer leases than the
// plan knows of, or be within the hold of an earlier restore.
func (p Plan) hold(m *membership.Machine) time.Duration {
	if p.NoWait {
		return 0
	}
	hold := max(p.MaxSessionTimeout, m.Hold())
	for member := range m.State().Members("", "") {
		hold = max(hold, member.SessionTimeout.AsDuration())
	}
	return hold
}

// begin ends the replica's history, and returns the hold. Nothing else uses the replica.
func (p Plan) begin(r *replica.Replica, why string) (hold time.Duration, err error) {
	r.Read(func(m *membership.Machine) {
		// Epochs and tokens that the old history granted later are known only to be below the clock.
		if last := time.UnixMicro(int64(m.State().Revision())); !p.Now.After(last) {
			err = fmt.Errorf("this machine's clock says %s, but the cluster was last restored or recovered at about %s; "+
				"set the clock, or fencing tokens could go back", p.Now.UTC().Format(time.RFC3339), last.UTC().Format(time.RFC3339))
			return
		}
		hold = p.hold(m)
		m.BeginHistory(p.Now, hold, why)
	})
	return hold, err
}

// offlineReplica returns a replica that serves no readers.
func offlineReplica() *replica.Replica { return replica.New(0, 1) }

// Read checks a backup file, and returns its description and what it holds.
func Read(path string) (*pb.BackupInfo, *replica.Replica, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the backup: %w", err)
	}
	if !stat.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s %w: it is not a plain file", path, ErrForeign)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the backup: %w", err)
	}
	defer file.Close()
	info, snapshot, err := open(file, stat.Size())
	if err != nil {
		return nil, nil, fmt.Errorf("%s %w", path, err)
	}
	r := offlineReplica()
	if err := r.Restore(snapshot); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return info, r, nil
}

// Restore makes an unused data directory the only voter of a new history that begins with a backup.
// It tells progress of each step, and returns the backup's description and the hold.
func Restore(path, dataDir string, nodeID int32, plan Plan, progress func(string)) (*pb.BackupInfo, time.Duration, error) {
	if err := raftnode.CheckUnused(dataDir); err != nil {
		return nil, 0, err
	}
	progress("checking and reading " + path)
	info, r, err := Read(path)
	if err != nil {
		return nil, 0, err
	}
	hold, err := plan.begin(r, fmt.Sprintf("the cluster was restored from a backup of revision %d", info.Revision))
	if err != nil {
		return nil, 0, err
	}
	progress("writing " + dataDir)
	dir, err := raftnode.OpenDir(dataDir, nodeID)
	if err != nil {
		return nil, 0, err
	}
	defer dir.Close()
	if err := raftnode.CheckUnused(dataDir); err != nil { // Only now is it locked.
		return nil, 0, err
	}
	return info, hold, raftnode.Seed(dir, info.ClusterId, rand.Text(), r)
}

// A Survivor is the locked data directory of a stopped voter, with all that its log holds.
type Survivor struct {
	raftnode.Identity
	raftnode.Replayed
	// State includes the writes in the log that were never committed.
	State *membership.State

	dir     *raftnode.Dir
	replica *replica.Replica
}

// Inspect reads a data directory, and changes nothing. The caller must close the Survivor.
func Inspect(dataDir string) (*Survivor, error) {
	identity, err := raftnode.ReadIdentity(dataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is not a data directory; name the surviving voter's with --data-dir", dataDir)
	} else if err != nil {
		return nil, err
	}
	dir, err := raftnode.OpenDir(dataDir, identity.Node)
	if err != nil {
		return nil, err
	}
	s := &Survivor{Identity: dir.Identity(), dir: dir, replica: offlineReplica()}
	if s.Replayed, err = raftnode.Replay(dir, s.replica); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	s.State = s.replica.Feed().Freeze()
	return s, nil
}

// Recover makes the survivor the only voter of a new history, and returns the hold.
func (s *Survivor) Recover(plan Plan) (time.Duration, error) {
	hold, err := plan.begin(s.replica, fmt.Sprintf("the cluster was recovered from node %d at revision %d", s.Node, s.State.Revision()))
	if err != nil {
		return 0, err
	}
	return hold, raftnode.Seed(s.dir, s.ClusterID, rand.Text(), s.replica)
}

// Close unlocks the directory.
func (s *Survivor) Close() error { return s.dir.Close() }
