//go:build linux

package recovery

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rollcall/rollcall/raftnode"
	"github.com/rollcall/rollcall/test/harness"
)

func TestLoseTwoOfThreeAndRecover(t *testing.T) {
	c := harness.New(t, harness.Options{Flags: shortLeases})
	app := c.Client("app")
	a := joinStore(t, app, "a", "shard/1")
	joinStore(t, app, "b", "shard/2")
	raiseTerm(t, c)
	a.lead(t)
	harness.Must(t, a.SetRoleData(patient(t), "compactor", a.token.Load(), "kept"))
	view, err := c.Client("router").View(patient(t))
	harness.Must(t, err)

	lost := c.Running(c.Leader())[1]
	survivor := c.Running(c.Leader())[0]
	survivor.AwaitReady() // It has every write so far.
	before, err := app.Status(patient(t))
	harness.Must(t, err)
	others := c.Running(survivor)
	for _, n := range others {
		n.Kill()
	}

	expect(t, offline(t, survivor, "recover", "--yes"), 1, "in use by another process")
	survivor.Term()
	identity, err := raftnode.ReadIdentity(survivor.Dir)
	harness.Must(t, err)
	expect(t, offline(t, survivor, "recover"), 1, "2 members, 2 items and 1 role", "The voters were: 1, 2, 3", "are lost", "nothing was changed")
	if unchanged, err := raftnode.ReadIdentity(survivor.Dir); err != nil || unchanged != identity {
		t.Fatalf("without a yes, %v became %v, %v", identity, unchanged, err)
	}
	answered := harness.Command{Name: "cli", Args: append([]string{"sh", "-c", `printf ' Yes\r\n' | "$@"`, "sh",
		harness.Binary(), "recover", "--data-dir", survivor.Dir}, shortLeases...)}
	expect(t, harness.Start(t, answered).Result(), 0, "Recovered", "controller serve --node-id "+survivor.Name[len("node-"):])
	survivor.Start()

	awaitItems(t, view, before.Revision, "a:shard/1", "b:shard/2")
	harness.Await(t, "a higher token", func() bool { return a.token.Load() > before.Revision })
	if role, err := app.Role(patient(t), "compactor"); err != nil || role.Data != "kept" {
		t.Errorf("the role is %v, %v", role, err)
	}

	// Together the old voters would be a majority of the old cluster.
	for _, n := range others {
		n.Start()
	}
	for _, n := range others {
		expect(t, n.Process().Result(), 1, "belongs to an earlier history", "Move the directory aside", survivor.Address)
	}
	lost.Join = []string{"--bootstrap-servers", survivor.Address, "--voter", "--cluster-id", before.ClusterId}
	lost.Start()
	expect(t, lost.Process().Result(), 1, "belongs to an earlier history")
	for _, n := range others {
		harness.Must(t, os.Rename(n.Dir, n.Dir+".old"))
		n.Start()
	}
	c.AwaitVoters(c.Nodes...)
	survivor.Kill()
	joinStore(t, app, "c", "shard/3")
	awaitItems(t, view, before.Revision, "a:shard/1", "b:shard/2", "c:shard/3")
}

func TestRecoverRefusesWhatIsNotAVotersDirectory(t *testing.T) {
	c := harness.New(t, harness.Options{Voters: 1, Observers: 1})
	c.KillAll()
	expect(t, offline(t, c.Node(2), "recover", "--yes"), 1, "holds no Raft state")
	expect(t, harness.CLI(t, "recover", "--yes", "--data-dir", c.Node(1).Dir, "--node-id", "2"), 1, "belongs to node 1")
	expect(t, offline(t, c.Node(1), "recover", "--yes", "--cluster-id", "other"), 1, "belongs to node 1 of cluster")
	missing := filepath.Join(t.TempDir(), "mistyped")
	expect(t, harness.CLI(t, "recover", "--yes", "--data-dir", missing), 1, "is not a data directory")
	if _, err := os.Stat(missing); err == nil {
		t.Error("recover made a directory")
	}
}
