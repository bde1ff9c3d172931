//go:build linux

package wide

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// feeds time a new reader of the feed, until it has the whole state.
func feeds(s *site) (features []feature) {
	for _, f := range []struct{ name, group string }{{"a new view", ""}, {"a new view of a pair", smallGroup}} {
		want := s.ids(func(m member) bool { return f.group == "" || m.group == f.group })
		features = append(features, feature{f.name, ways{
			byClient: func() time.Duration { return s.view(f.group, want) },
			byGRPC:   func() time.Duration { return s.stream(f.group, want) },
			byHTTP:   s.checked(func() []byte { return s.poll(f.group) }, func(text []byte) []string { return inJSON(text, "id") }, want),
			byCLI:    func() time.Duration { return s.watch(f.group) },
		}})
	}
	return features
}

func idsOf(members []*pb.Member) (ids []string) {
	for _, m := range members {
		ids = append(ids, m.Id)
	}
	return ids
}

func (s *site) view(group string, want []string) time.Duration {
	start := time.Now()
	view, err := s.client.View(s.ctx, client.Group(group))
	took := time.Since(start)
	must(s, err)
	view.Close()
	s.expect(idsOf(view.Members()), want)
	return took
}

func (s *site) stream(group string, want []string) time.Duration {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var ids []string
	took := timed(func() {
		stream, err := s.leader.Cluster().Fetch(ctx, &pb.FetchRequest{Filter: &pb.Filter{Groups: []string{group}}})
		must(s, err)
		for partial := true; partial; {
			page, err := stream.Recv()
			must(s, err)
			for _, change := range page.Changes {
				ids = append(ids, idsOf(change.Members)...)
			}
			partial = page.Partial
		}
	})
	s.expect(ids, want)
	return took
}

func (s *site) poll(group string) []byte {
	var pages [][]byte
	for query := "group=" + group; ; {
		page := s.fetch("/v1/changes?"+query, "")
		if pages = append(pages, page); !bytes.Contains(page[bytes.LastIndexByte(page, ']'):], []byte(`"partial":true`)) {
			return slices.Concat(pages...)
		}
		query = "cursor=" + inJSON(page[:bytes.IndexByte(page, '[')], "cursor")[0]
	}
}

func (s *site) watch(group string) time.Duration {
	start := time.Now()
	watcher := s.cluster.Spawn("watch", s.at(s.leader, "watch", "--group", group)...)
	defer watcher.Kill()
	line := watcher.AwaitLog("Watching")
	var revision uint64
	if _, err := fmt.Sscanf(line.Text, "Watching from revision %d.", &revision); err != nil || revision < s.probeEpoch {
		s.Fatalf("%q, and the last member came at revision %d", line.Text, s.probeEpoch)
	}
	return line.At.Sub(start)
}
