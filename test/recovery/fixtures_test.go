//go:build linux

package recovery

import (
	"archive/zip"
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/replica"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/harness"
)

var writeFixtures = flag.Bool("write-fixtures", false, "make the fixtures of the present format again")

// A format's directory holds these. Beside each is what it held for the release that wrote it, as
// the records of a snapshot in JSON.
const (
	fixtureDir    = "data.zip" // Packed, because a segment of the log is mostly zeros.
	fixtureBackup = "rollcall.backup"
	heldSuffix    = ".jsonl"
)

func TestFixturesOfEveryFormatOpenWhole(t *testing.T) {
	if *writeFixtures {
		makeFixtures(t, fmt.Sprint("testdata/format-", backup.Format))
	}
	for format := 1; format <= backup.Format; format++ {
		fixtures := fmt.Sprint("testdata/format-", format)
		t.Run(fmt.Sprint("directory-", format), func(t *testing.T) {
			c := harness.Plan(t, harness.Options{Voters: 1})
			n := c.Node(1)
			archive, err := zip.OpenReader(filepath.Join(fixtures, fixtureDir))
			harness.Must(t, err)
			defer archive.Close()
			harness.Must(t, os.CopyFS(n.Dir, archive))
			compare(t, replay(t, n.Dir), filepath.Join(fixtures, fixtureDir+heldSuffix))
			serveFixture(t, c, "log")
			member, err := n.Cluster().GetMember(patient(t), &pb.GetMemberRequest{Id: "log"})
			harness.Must(t, err)
			_, err = pb.NewMembersClient(n.Conn()).Heartbeat(patient(t), &pb.HeartbeatRequest{Id: "log", Epoch: member.Epoch, Incarnation: incarnation})
			harness.Must(t, err)
		})
		t.Run(fmt.Sprint("backup-", format), func(t *testing.T) {
			c, file := harness.Plan(t, harness.Options{Voters: 1}), filepath.Join(fixtures, fixtureBackup)
			_, held, err := backup.Read(file)
			harness.Must(t, err)
			compare(t, held, file+heldSuffix)
			expect(t, offline(t, c.Node(1), "restore", file), 0)
			serveFixture(t, c, "snapshot")
		})
	}
}

// serveFixture starts the node, and looks for what a part of the fixture added. The link is removed
// first, since its address may be anyone's by now.
func serveFixture(t *testing.T, c *harness.Cluster, part string) {
	n := c.Node(1)
	dir, err := raftnode.OpenDir(n.Dir, n.ID)
	harness.Must(t, err)
	removal, err := proto.Marshal(&storepb.Command{Op: &storepb.Command_RemoveLink{RemoveLink: &pb.RemoveLinkRequest{Name: "east"}}})
	harness.Must(t, err)
	commit(t, dir, replica.New(n.ID, 1), removal)
	harness.Must(t, dir.Close())
	n.Start()
	n.AwaitReady()
	for command, want := range map[string]string{"members": part + ":9000", "roles": "data in the " + part, "tokens": part + "-reader"} {
		if shown := c.MustCLI(command, "-o", "json"); !strings.Contains(shown, want) {
			t.Errorf("%s does not show %q:\n%s", command, want, shown)
		}
	}
}

func replay(t *testing.T, path string) *replica.Replica {
	dir, err := raftnode.OpenDir(path, 1)
	harness.Must(t, err)
	defer dir.Close()
	held := replica.New(1, 1)
	_, err = raftnode.Replay(dir, held)
	harness.Must(t, err)
	return held
}

// records returns all that a replica holds, but for the number of the format.
func records(t *testing.T, held *replica.Replica) (list []*storepb.SnapshotRecord) {
	var snapshot bytes.Buffer
	harness.Must(t, held.Snapshot()(&snapshot))
	for in := bufio.NewReader(&snapshot); len(list) == 0 || !list[len(list)-1].GetEnd(); {
		list = append(list, new(storepb.SnapshotRecord))
		harness.Must(t, protodelim.UnmarshalFrom(in, list[len(list)-1]))
	}
	list[0].GetHeader().Format = 0
	return list
}

func compare(t *testing.T, held *replica.Replica, path string) {
	got, lines := records(t, held), slices.Collect(bytes.Lines(readFile(t, path)))
	for i, line := range lines {
		var want storepb.SnapshotRecord
		if harness.Must(t, protojson.Unmarshal(line, &want)); i >= len(got) || !proto.Equal(got[i], &want) {
			t.Fatalf("line %d of %s is not what is read now:\n%v", i+1, path, got[min(i, len(got)-1)])
		}
	}
}

func writeRecords(t *testing.T, held *replica.Replica, path string) {
	var text bytes.Buffer
	for _, record := range records(t, held) {
		line, err := protojson.Marshal(record)
		harness.Must(t, err)
		text.Write(append(line, '\n'))
	}
	harness.Must(t, os.WriteFile(path, text.Bytes(), 0o644))
}
