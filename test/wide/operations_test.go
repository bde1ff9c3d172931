//go:build linux

package wide

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/backup"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// operations are what an operator does. Those that start a node are timed until it shows the whole record.
func operations(s *site) []feature {
	file := filepath.Join(s.TempDir(), "rollcall.backup")
	save := func() { s.command(s.at(s.leader, "backup", file)...) }
	saved := func(write func()) trial {
		return func() time.Duration {
			must(s, os.RemoveAll(file))
			took := timed(write)
			_, held, err := backup.Read(file)
			must(s, err)
			s.expect([]string{fmt.Sprint(held.Feed().Freeze().MemberCount())}, []string{fmt.Sprint(len(s.members))})
			return took
		}
	}
	backups := s.overGRPC(func(conn grpc.ClientConnInterface) trial {
		return saved(func() {
			_, _, err := backup.Save(file, func(w io.Writer) error { return backup.Fetch(s.ctx, pb.NewAdminClient(conn), w) })
			must(s, err)
		})
	})
	backups[byHTTP] = saved(func() { must(s, os.WriteFile(file, s.fetch("/v1/admin/backup", ""), 0o600)) })
	backups[byCLI] = saved(save)
	return []feature{
		{"backup", backups},
		{"restore, and start", ways{byCLI: func() time.Duration { save(); return s.restore(file) }}},
		{"a link's first sync", ways{byCLI: s.link}},
		{"joining a voter", ways{byCLI: s.join}},
		{"restart of a follower", ways{byCLI: func() time.Duration { return s.restart(s.cluster.Running(s.cluster.Leader())[0]) }}},
		{"restart of all voters", ways{byCLI: func() time.Duration { return s.restart(s.cluster.Running()...) }}},
	}
}

func (s *site) awaitRecord(n *harness.Node, link string) {
	harness.Eventually(s, "the whole record", func() error { return s.holdsAll(n, link) })
}

// loner plans a cluster of one node beside the site's.
func (s *site) loner(name string) *harness.Node {
	options := s.options
	options.Voters, options.Name = 1, name
	n := harness.Plan(s, options).Node(1)
	n.Join = nil
	return n
}

func (s *site) restore(file string) time.Duration {
	n := s.loner("restored")
	took := timed(func() {
		s.command("restore", file, "--data-dir", n.Dir)
		n.Start()
		s.awaitRecord(n, "")
	})
	n.Kill()
	return took
}

func (s *site) link() time.Duration {
	n := s.loner("downstream")
	n.Start()
	defer n.Kill()
	n.AwaitReady()
	args := append([]string{"links", "set", "up", "--upstream", s.leader.Address}, when(s.adminDir != "", "--upstream-tls-dir", s.adminDir)...)
	return timed(func() {
		s.command(s.at(n, args...)...)
		s.awaitRecord(n, "up")
	})
}

func (s *site) join() time.Duration {
	var n *harness.Node
	took := timed(func() {
		n = s.cluster.Add("--voter")
		s.cluster.AwaitVoters(s.cluster.Running()...)
		s.awaitRecord(n, "")
	})
	s.command(s.at(s.leader, "voters", "remove", fmt.Sprint(n.ID))...)
	n.Kill()
	return took
}

func (s *site) restart(nodes ...*harness.Node) time.Duration {
	for _, n := range nodes {
		n.Kill()
	}
	return timed(func() {
		for _, n := range nodes {
			n.Start()
		}
		for _, n := range nodes {
			s.awaitRecord(n, "")
		}
	})
}
