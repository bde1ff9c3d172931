package client_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

// patience bounds every wait. No test depends on anything happening sooner.
const patience = 40 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// begin makes the test parallel, and returns its context.
func begin(t *testing.T) context.Context {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// start is begin with a cluster.
func start(t *testing.T, options ...rollcalltest.Option) (context.Context, *rollcalltest.Cluster) {
	return begin(t), rollcalltest.Start(t, options...)
}

func brief(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is used as must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func is[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func fails(t testing.TB, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error = %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error = %v, want it to say %q", err, word)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("no %T arrived", value)
	}
	return value
}

func dial(t testing.TB, list string, options ...client.Option) *client.Client {
	c := must(client.New(list, options...))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func reads(c *client.Client) pb.ClusterClient { return pb.NewClusterClient(c.Conn()) }
func admin(c *client.Client) pb.AdminClient   { return pb.NewAdminClient(c.Conn()) }

func record(ctx context.Context, t testing.TB, c *client.Client, id string) *pb.Member {
	t.Helper()
	return must(reads(c).GetMember(ctx, &pb.GetMemberRequest{Id: id}))(t)
}

// history lists the kinds of the events that name the member.
func history(ctx context.Context, t testing.TB, c *client.Client, id string) string {
	t.Helper()
	var kinds []string
	for _, e := range must(reads(c).ListEvents(ctx, &pb.ListEventsRequest{Member: id}))(t).Events {
		kinds = append(kinds, strings.ToLower(strings.TrimPrefix(e.Kind.String(), "EVENT_KIND_")))
	}
	return strings.Join(kinds, " ")
}

// served lists the cluster's items as key=value.
func served(ctx context.Context, t testing.TB, c *client.Client) string {
	t.Helper()
	var words []string
	for _, it := range must(reads(c).ListItems(ctx, &pb.ListItemsRequest{}))(t).Items {
		words = append(words, strings.TrimSuffix(it.Key+"="+it.Value, "="))
	}
	return strings.Join(words, " ")
}

// items reads "key key=value ...".
func items(text string) (list []client.Item) {
	for word := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(word, "=")
		list = append(list, client.Item{Key: key, Value: value})
	}
	return list
}

func manyItems(prefix string, count int) []client.Item {
	list := make([]client.Item, count)
	for i := range list {
		list[i].Key = fmt.Sprintf("%s/%0*d", prefix, 99-len(prefix), i*7919%count)
	}
	return list
}

// renewed waits until a beat that is sent from now on has been acknowledged.
func renewed(t testing.TB, m *client.Membership) {
	t.Helper()
	beyond := time.Now().Add(m.SessionTimeout() - m.SessionTimeout()/50)
	eventually(t, "the lease was renewed", func() bool { return m.LeaseEnd().After(beyond) })
}

func TestTheClientImportsNoRaftStoreOrServerCode(t *testing.T) {
	t.Parallel()
	const module = "github.com/rollcall/rollcall/"
	// What both ends of a connection share: errors, pauses, dialling, and reading and reloading certificates.
	allowed := map[string]bool{module + "internal/fault": true, module + "internal/rpc": true,
		module + "internal/certs": true, module + "internal/auth": true, module + "internal/textfile": true,
		module + "internal/socket": true, module + "internal/sleep": true}
	forbidden := map[string]string{
		"hashicorp/":         "users' programs run no Raft",
		"bolt":               "users' programs keep no log",
		module + "raftnode":  "it is the node's Raft server",
		module + "internal/": "it is the node's own code",
	}
	packages := strings.Fields(string(must(exec.Command("go", "list", "-deps", ".").Output())(t)))
	is(t, "the last package", packages[len(packages)-1], module+"client")
	for _, name := range packages {
		for part, why := range forbidden {
			if strings.Contains(name, part) && !allowed[name] {
				t.Errorf("the client imports %s, but %s", name, why)
			}
		}
	}
}
