//go:build linux

package recovery

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rollcall/rollcall/internal/freeport"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/harness"
)

// laterRelease is a state machine that takes any command, and whose snapshots have a later format.
type laterRelease struct{}

func (laterRelease) Apply(_ uint64, commands [][]byte) ([]any, error) {
	return make([]any, len(commands)), nil
}

func (laterRelease) Restore(io.Reader) error { return nil }

func (laterRelease) Snapshot() func(io.Writer) error {
	return func(w io.Writer) error {
		header := &storepb.SnapshotHeader{Format: membership.SnapshotFormat + 1}
		_, err := protodelim.MarshalTo(w, &storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_Header{Header: header}})
		return err
	}
}

func commitUnknownCommand(t *testing.T, dir *raftnode.Dir) {
	commit(t, dir, laterRelease{}, protowire.AppendBytes(protowire.AppendTag(nil, 9999, protowire.BytesType), nil))
}

// commit adds a command to the log of a lone voter that is stopped.
func commit(t *testing.T, dir *raftnode.Dir, machine raftnode.StateMachine, command []byte) {
	node, err := raftnode.Open(raftnode.Config{Dir: dir, Machine: machine, Advertise: freeport.Address(t),
		Dial: func(address string) (*grpc.ClientConn, error) { return rpc.Dial(address) }})
	harness.Must(t, err)
	defer node.Close()
	harness.Await(t, "the lone voter to lead", func() bool { return node.Leadership() != nil })
	_, err = node.Leadership().Apply(patient(t), command)
	harness.Must(t, err)
}

func TestANodeStopsAtWhatALaterReleaseWrote(t *testing.T) {
	for _, later := range []struct {
		name, cause string
		write       func(*testing.T, *raftnode.Dir)
	}{
		{"command", "a command that this release does not know", commitUnknownCommand},
		{"snapshot", "the snapshot has format", func(t *testing.T, dir *raftnode.Dir) {
			harness.Must(t, raftnode.Seed(dir, dir.Identity().ClusterID, "later", laterRelease{}))
		}},
		{"directory", "has a newer format", func(t *testing.T, dir *raftnode.Dir) {
			path := filepath.Join(dir.Path(), "identity.json")
			harness.Must(t, os.WriteFile(path, bytes.Replace(readFile(t, path), []byte(`"format": `), []byte(`"format": 9`), 1), 0o600))
		}},
	} {
		t.Run(later.name, func(t *testing.T) {
			n := harness.New(t, harness.Options{Voters: 1}).Node(1)
			n.Term()
			dir, err := raftnode.OpenDir(n.Dir, n.ID)
			harness.Must(t, err)
			later.write(t, dir)
			harness.Must(t, dir.Close())

			n.Start()
			expect(t, n.Process().Result(), 1, later.cause)
			expect(t, offline(t, n, "recover", "--yes"), 1, later.cause)
		})
	}
}
