//go:build linux

// Package recovery tests backup, restore, recovery and upgrades on real processes.
package recovery

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// shortLeases keep the hold short.
var shortLeases = []string{"--session-timeout", "2s", "--max-session-timeout", "2s"}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

// A store is a member that serves items and stands for the role "compactor".
type store struct {
	*client.Membership
	// token is that of its latest spell as primary.
	token atomic.Uint64
}

func joinStore(t *testing.T, c *client.Client, id string, keys ...string) *store {
	t.Helper()
	m, err := c.Join(patient(t), client.Member{ID: id, Group: "store", Address: id + ":9000"})
	harness.Must(t, err)
	for _, key := range keys {
		harness.Must(t, m.Announce(patient(t), client.Item{Key: key}))
	}
	return &store{Membership: m}
}

func (s *store) lead(t *testing.T) {
	t.Helper()
	var leading sync.WaitGroup
	t.Cleanup(leading.Wait)
	leading.Go(func() {
		_ = s.Lead(t.Context(), "compactor", func(ctx context.Context, token uint64) error { // It ends with the test.
			s.token.Store(token)
			<-ctx.Done()
			return nil
		})
	})
	harness.Await(t, s.ID()+" to lead", func() bool { return s.token.Load() != 0 })
}

// awaitItems waits until a current view shows exactly these items, each as "member:key".
func awaitItems(t *testing.T, v *client.View, after uint64, want ...string) {
	t.Helper()
	harness.Eventually(t, "the items", func() error {
		var got []string
		for item := range v.Items("") {
			if v.Member(item.MemberID).GetEpoch() > after {
				got = append(got, item.MemberID+":"+item.Key)
			}
		}
		if !slices.Equal(got, want) || v.Stale() {
			return fmt.Errorf("the view shows %q, and not %q; stale: %t", got, want, v.Stale())
		}
		return nil
	})
}

// expect checks a command's exit code, and words on its stderr.
func expect(t *testing.T, result harness.Result, code int, words ...string) {
	t.Helper()
	if result.Code != code || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(result.Stderr, word) }) {
		t.Fatalf("want exit code %d and %q, got %d and:\n%s", code, words, result.Code, result.Stderr)
	}
}

// offline runs restore or recover on a node's directory.
func offline(t *testing.T, n *harness.Node, args ...string) harness.Result {
	t.Helper()
	return harness.CLI(t, slices.Concat(args, []string{"--data-dir", n.Dir, "--node-id", fmt.Sprint(n.ID)}, n.Flags)...)
}

// raiseTerm changes the leader a few times, so that a new history's terms are lower.
func raiseTerm(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for _, id := range []int32{1, 2, 3, 1, 2} {
		_, err := pb.NewAdminClient(c.Node(id).Conn()).TransferLeadership(patient(t), &pb.TransferLeadershipRequest{Id: &id})
		harness.Must(t, err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return data
}

func nowInMicroseconds() uint64 { return uint64(time.Now().UnixMicro()) }
