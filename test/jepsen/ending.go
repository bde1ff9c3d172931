//go:build linux

package jepsen

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/rollcall/rollcall/internal/replica"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/canonical"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
	"github.com/rollcall/rollcall/test/jepsen/rig"
)

// replayFeedBytes is the size of a replayed replica's feed, which nobody reads.
const replayFeedBytes = 1 << 20

// lastWrite makes a write after all that have been acknowledged so far, and returns its revision
// once every node has it and a reader has seen it.
func (r *run) lastWrite() (revision uint64, err error) {
	for _, n := range r.nodes {
		n.panel.Snapshots.Store(rig.SnapshotsNever) // A later snapshot could not be replayed up to the write.
	}
	err = r.await(func() error {
		answer, err := ask(pb.NewAdminClient(r.nodes[0].direct).OverwriteRoleData, &pb.OverwriteRoleDataRequest{Role: "end", Data: "yes"})
		revision = answer.GetRevision()
		return err
	})
	// The write that shows the cluster whole is in a later entry.
	return revision, errors.Join(err, r.await(r.whole), r.await(func() error { return r.seenAfter(revision) }))
}

// seenAfter returns nil once a reader of the feed has seen a change that was made after the given write.
func (r *run) seenAfter(revision uint64) (err error) {
	r.Edit(func(h *history.History) {
		if !slices.ContainsFunc(h.Changes, func(c history.Change) bool {
			return c.Step.Revision > revision && len(c.Step.RoleData) > 0 && c.Step.RoleData[0].Role == wholeRole
		}) {
			err = fmt.Errorf("no reader has got past revision %d", revision)
		}
	})
	return err
}

// inspect cuts the power, and replays each voter's directory up to a revision.
func (r *run) inspect(revision uint64) (err error) {
	kill(r.nodes...)
	for _, n := range r.voters {
		_, cutErr := rig.PowerCut(n.Dir, func() bool { return true })
		found, replayErr := replay(n, revision)
		if err = errors.Join(err, cutErr, replayErr); replayErr == nil {
			r.Edit(func(h *history.History) { h.Replicas = append(h.Replicas, found) })
		}
	}
	return err
}

// A boundedReplica ignores the entries after the one that reaches a revision, which not every voter has.
type boundedReplica struct {
	*replica.Replica
	revision uint64
}

func (b boundedReplica) Apply(term uint64, commands [][]byte) ([]any, error) {
	if b.Feed().Revision() >= b.revision {
		return make([]any, len(commands)), nil
	}
	return b.Replica.Apply(term, commands)
}

func replay(n *node, revision uint64) (history.Replica, error) {
	dir, err := raftnode.OpenDir(n.Dir, n.ID)
	if err != nil {
		return history.Replica{}, err
	}
	defer dir.Close()
	machine := boundedReplica{replica.New(n.ID, replayFeedBytes), revision}
	var snapshot []byte
	if _, err = raftnode.Replay(dir, machine); err == nil {
		snapshot, err = canonical.Snapshot(machine.Snapshot())
	}
	record := recordOf(machine.Feed().Freeze())
	return history.Replica{Node: n.ID, Revision: record.Revision, Digest: record.Digest(""), Bytes: fmt.Sprintf("%x", sha256.Sum256(snapshot))}, err
}

// recordOf copies a state into the model.
func recordOf(state *membership.State) *model.Record {
	record := model.New()
	for chunk := range state.Chunks(membership.Filter{Kinds: membership.DefaultKinds}) {
		record.Apply(chunk)
	}
	return record
}
