package client_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// backend joins a fake to the group "store". It answers GetLeader with its id.
func backend(ctx context.Context, t *testing.T, c *client.Client, id int32) *client.Membership {
	return must(c.Join(ctx, client.Member{ID: string('0' + id), Group: "store", Address: newFake(t, id).address}))(t)
}

func resolved(t *testing.T, c *client.Client, target string) pb.ClusterClient {
	conn := must(grpc.NewClient(target, grpc.WithResolvers(c.Resolver()), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewClusterClient(conn)
}

// reaches waits until a run of calls is answered by exactly these backends.
func reaches(ctx context.Context, t *testing.T, store pb.ClusterClient, want ...int32) {
	t.Helper()
	eventually(t, "calls reached the right backends", func() bool {
		seen := map[int32]bool{}
		for range 12 {
			answer, _ := store.GetLeader(ctx, &pb.GetLeaderRequest{})
			seen[answer.GetNodeId()] = true
		}
		return slices.Equal(slices.Sorted(maps.Keys(seen)), want)
	})
}

func TestTheResolverPicksByGroupKeyAndRole(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	one, two, three := backend(ctx, t, c, 1), backend(ctx, t, c, 2), backend(ctx, t, c, 3)
	must(c.Join(ctx, client.Member{ID: "outsider", Group: "other", Address: newFake(t, 4).address}))(t)
	ok(t, one.Announce(ctx, items("k")...))
	ok(t, two.Announce(ctx, items("k")...))
	first := receive(t, lead(ctx, t, three, "job").turns)
	lead(ctx, t, one, "job")
	store := resolved(t, cluster.Client(), "rollcall:///store")
	reaches(ctx, t, store, 1, 2, 3)
	reaches(client.ToKey(ctx, "k"), t, store, 1, 2)
	reaches(client.ToRole(ctx, "job"), t, store, 3)
	reaches(client.To(ctx, client.Query{Role: "job", Standbys: true}), t, store, 3)
	first.finish <- nil
	reaches(client.ToRole(ctx, "job"), t, store, 1)
	ok(t, two.Drain(ctx))
	reaches(ctx, t, store, 1, 3)
	cluster.Stop()
	reaches(client.ToKey(ctx, "k"), t, store, 1)
}

func TestACallWithNowhereToGoSaysWhyOrWaits(t *testing.T) {
	ctx, cluster := start(t)
	c := cluster.Client()
	store := resolved(t, c, "rollcall:///store")
	refusal := func(ctx context.Context, store pb.ClusterClient) string {
		_, err := store.GetLeader(ctx, &pb.GetLeaderRequest{})
		if status.Code(err) != codes.Unavailable {
			return ""
		}
		return status.Convert(err).Message()
	}
	is(t, "an empty group", refusal(ctx, store), `no member of the group "store" is routable`)
	waiting := inBackground(func() error {
		_, err := store.GetLeader(client.ToKey(ctx, "later"), &pb.GetLeaderRequest{}, grpc.WaitForReady(true))
		return err
	})
	m := backend(ctx, t, c, 1)
	reaches(ctx, t, store, 1)
	ok(t, m.Announce(ctx, items("later")...))
	ok(t, receive(t, waiting))
	ok(t, m.Drain(ctx))
	eventually(t, "the refusal named the reason", func() bool {
		return refusal(client.ToKey(ctx, "later"), store) == `no member of the group "store" serves the key "later": "1" is draining`
	})
	_, err := resolved(t, c, "rollcall://store").GetLeader(ctx, &pb.GetLeaderRequest{})
	if !strings.Contains(status.Convert(err).Message(), "three slashes") {
		t.Fatalf("a target with two slashes gave %v", err)
	}
}
