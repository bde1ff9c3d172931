//go:build linux

package recovery

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestBackupDestroyRestore(t *testing.T) {
	c := harness.New(t, harness.Options{Observers: 1, Flags: shortLeases})
	voters, observer := c.Nodes[:3], c.Node(4)
	app := c.Client("app")
	a, b := joinStore(t, app, "a", "shard/1", "shard/2"), joinStore(t, app, "b", "shard/3")
	a.lead(t)
	harness.Must(t, a.SetRoleData(patient(t), "compactor", a.token.Load(), "saved"))
	view, err := c.Client("router").View(patient(t))
	harness.Must(t, err)

	file := filepath.Join(t.TempDir(), "rollcall.backup")
	if said := c.MustCLI("backup", file); !strings.Contains(said, "2 members, 3 items and 1 role") {
		t.Errorf("backup said %q", said)
	}

	harness.Must(t, a.SetRoleData(patient(t), "compactor", a.token.Load(), "lost"))
	harness.Must(t, a.Update(patient(t), []client.Item{{Key: "shard/4"}}, []string{"shard/1"}))
	late := joinStore(t, app, "late", "shard/5")
	raiseTerm(t, c)
	awaitItems(t, view, 0, "a:shard/2", "b:shard/3", "a:shard/4", "late:shard/5")
	before, err := app.Status(patient(t))
	harness.Must(t, err)
	oldToken, cursor := a.token.Load(), poll(t, voters[0], "").Cursor

	for _, n := range voters {
		n.Kill()
		n.Wipe()
	}
	expect(t, offline(t, voters[1], "restore", file), 0, "For its first 2s", "controller serve --node-id 2 --data-dir "+voters[1].Dir,
		"--voter --cluster-id "+before.ClusterId)
	for _, n := range voters {
		n.Start()
	}
	c.AwaitVoters(voters...)

	awaitItems(t, view, before.Revision, "a:shard/2", "b:shard/3", "a:shard/4", "late:shard/5")
	harness.Await(t, "a higher token", func() bool { return a.token.Load() > before.Revision })
	for _, s := range []*store{a, b, late} {
		if s.Epoch() <= before.Revision {
			t.Errorf("%s has epoch %d, and the old cluster reached %d", s.ID(), s.Epoch(), before.Revision)
		}
	}
	if role, err := app.Role(patient(t), "compactor"); err != nil || role.Data != "saved" {
		t.Errorf("the role is %v, %v", role, err)
	}
	if err := app.CheckToken(patient(t), "compactor", oldToken); !errors.Is(err, fault.StaleToken) {
		t.Errorf("the old token gives %v", err)
	}
	if page := poll(t, voters[1], cursor); !page.Reset {
		t.Error("a cursor of the old history got no reset")
	}

	harness.Eventually(t, "the observer to serve the new history", func() error {
		m, err := observer.Cluster().GetMember(patient(t), &pb.GetMemberRequest{Id: "a"})
		if err == nil && m.Epoch != a.Epoch() {
			err = fmt.Errorf("it shows %v", m)
		}
		return err
	})

	// Terms have begun again, and clients must still follow the leader.
	leader := c.Leader()
	if after, err := app.Status(patient(t)); err != nil || after.ClusterId != before.ClusterId {
		t.Errorf("the cluster was %v, and is %v, %v", before, after, err)
	}
	leader.Pause()
	harness.Must(t, b.Announce(patient(t), client.Item{Key: "shard/6"}))
	awaitItems(t, view, before.Revision, "a:shard/2", "b:shard/3", "a:shard/4", "late:shard/5", "b:shard/6")
}

type page struct {
	Cursor string
	Reset  bool
}

// poll reads the feed as the dashboard does.
func poll(t *testing.T, n *harness.Node, cursor string) (p page) {
	t.Helper()
	harness.Eventually(t, "a page of the feed", func() error {
		var body strings.Builder
		if err := download(n.URL("/v1/changes?wait=0s&cursor="+cursor), &body); err != nil {
			return err
		}
		return json.Unmarshal([]byte(body.String()), &p)
	})
	return p
}

func download(url string, w io.Writer) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(w, response.Body)
	return err
}

func TestEveryNodeGivesACurrentBackup(t *testing.T) {
	c := harness.New(t, harness.Options{Observers: 1})
	a, file := joinStore(t, c.Client("app"), "a"), filepath.Join(t.TempDir(), "rollcall.backup")
	var items uint64
	for _, n := range c.Nodes {
		for way, fill := range map[string]func(io.Writer) error{
			"gRPC": func(w io.Writer) error { return backup.Fetch(patient(t), pb.NewAdminClient(n.Conn()), w) },
			"HTTP": func(w io.Writer) error { return download(n.URL("/v1/admin/backup"), w) },
		} {
			for range 8 { // The later backups take several messages.
				items++
				harness.Must(t, a.Announce(patient(t), client.Item{Key: fmt.Sprint(items), Value: strings.Repeat("v", 16<<10)}))
			}
			_, _, err := backup.Save(file, fill)
			harness.Must(t, err)
			info, held, err := backup.Read(file)
			harness.Must(t, err)
			if state := held.Feed().Freeze(); info.Items != items || state.ItemCount() != int(items) || state.Revision() != info.Revision {
				t.Errorf("%s over %s: %v holds %d items at revision %d, want %d items", n.Name, way, info, state.ItemCount(), state.Revision(), items)
			}
		}
	}

	last := readFile(t, file)
	c.Node(1).Kill()
	c.Node(2).Kill()
	if err := download(c.Node(3).URL("/v1/admin/backup"), io.Discard); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("a backup without a quorum gives %v", err)
	}
	expect(t, c.CLI("backup", file, "--timeout", "300ms"), 1)
	if left, _ := os.ReadDir(filepath.Dir(file)); len(left) != 1 || string(readFile(t, file)) != string(last) {
		t.Errorf("a failed backup changed the last one, or left %v", left)
	}
}

func TestARestoredClusterGrantsNothingUntilTheOldLeasesAreOver(t *testing.T) {
	c := harness.New(t, harness.Options{Voters: 1})
	n, file := c.Node(1), filepath.Join(t.TempDir(), "rollcall.backup")
	c.MustCLI("backup", file)
	n.Term()
	expect(t, offline(t, n, "restore", file), 1, "already holds node 1")
	register := func() (*pb.RegisterResponse, error) {
		n.Start()
		defer n.Kill()
		n.AwaitReady()
		return pb.NewMembersClient(n.Conn()).Register(patient(t), &pb.RegisterRequest{Id: "a", Incarnation: "the first run of a"})
	}

	n.Wipe()
	expect(t, offline(t, n, "restore", file), 0, "For its first 1m0s")
	for range 2 { // A restart does not end the hold.
		if _, err := register(); !errors.Is(fault.From(err), fault.Restoring) {
			t.Fatalf("registering gives %v", err)
		}
	}

	n.Wipe()
	began := nowInMicroseconds()
	expect(t, offline(t, n, "restore", file, "--no-wait"), 0, "as soon as it runs")
	if answer, err := register(); err != nil || answer.Epoch < began {
		t.Errorf("registering gives %v, %v", answer, err)
	}
}
