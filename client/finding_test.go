package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/rollcalltest"
)

// never is a request timeout that no test outlasts, so that passing shows that none was waited for.
var never = client.WithRequestTimeout(time.Hour)

func statusOf(ctx context.Context, c *client.Client) <-chan error {
	return inBackground(func() error { _, err := c.Status(ctx); return err })
}

func TestNewRefusesBadSettingsAndResolvesNothing(t *testing.T) {
	t.Parallel()
	for _, list := range []string{"", " , ", "ctl-1", "1@ctl-1:7400"} {
		_, err := client.New(list)
		fails(t, err, client.ErrInvalid)
	}
	_, err := client.New("ctl-1:7400", client.WithRequestTimeout(0))
	fails(t, err, client.ErrInvalid, "request timeout")
	c := dial(t, "\ufeffctl-1:7400 , ctl-2:7400,\r\n", client.WithLookup(func(_ context.Context, host string) ([]string, error) {
		t.Errorf("%s was resolved", host)
		return nil, errors.ErrUnsupported
	}))
	ok(t, c.Close())
	_, err = c.Status(t.Context())
	fails(t, err, client.ErrClosed)
}

func TestDeadFrozenAndUnknownAddressesCostNoTimeout(t *testing.T) {
	ctx, cluster := start(t)
	list := strings.Join([]string{frozen(t), refusing(t), "nowhere.invalid:7400", frozen(t), cluster.Addr()}, ",")
	for range 4 {
		c := dial(t, list, never, client.WithLookup(func(context.Context, string) ([]string, error) { return nil, errors.New("no such host") }))
		is(t, "leader", must(c.Leader(ctx))(t).LeaderId, 1)
		must(c.View(ctx))(t)
	}
}

func TestTheClientsOfAProcessTakeTurnsToConnect(t *testing.T) {
	ctx, cluster := start(t)
	var dials atomic.Int64
	hang := client.WithDialOptions(grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		dials.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}))
	searching, stop := context.WithCancel(ctx)
	var searches sync.WaitGroup
	defer searches.Wait()
	defer stop()
	began := time.Now()
	for range 200 {
		c := dial(t, "127.0.0.1:1", hang)
		searches.Go(func() { _, _ = c.Leader(searching) })
	}
	eventually(t, "a third round of turns", func() bool { return dials.Load() > 2*64 })
	if took := time.Since(began); took < 2*250*time.Millisecond {
		t.Errorf("%d connections were begun in %v", dials.Load(), took)
	}
	must(dial(t, cluster.Addr()).Leader(ctx))(t)
}

func TestANameWithSeveralAddressesIsAList(t *testing.T) {
	ctx, cluster := start(t)
	_, port, _ := net.SplitHostPort(cluster.Addr())
	c := dial(t, "ctl.invalid:"+port, never,
		client.WithLookup(func(context.Context, string) ([]string, error) { return []string{"127.0.0.2", "127.0.0.1"}, nil }),
		client.WithDialOptions(grpc.WithContextDialer(dialerWhere(frozen(t), "ctl.invalid:"+port, "127.0.0.2:"+port))))
	is(t, "leader", must(c.Leader(ctx))(t).LeaderId, 1)
}

// dialerWhere leads the aliases to the target, and other addresses to themselves.
func dialerWhere(target string, aliases ...string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		if slices.Contains(aliases, address) {
			address = target
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

func TestAClientOutlivesItsBootstrapAddress(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	first := cluster.Leader()
	c := dial(t, cluster.Addr(first))
	m, v := must(c.Join(ctx, client.Member{ID: "a"}))(t), must(c.View(ctx))(t)
	cluster.Stop(first)
	ok(t, m.Announce(ctx, items("k")...))
	ok(t, v.WaitFor(ctx, m.Revision()))
	is(t, "members that serve k", len(v.Serving("k")), 1)
}

func TestAClientInUseLearnsOfNodesThatJoinLater(t *testing.T) {
	ctx, first, second := begin(t), newFake(t, 1), newFake(t, 2)
	c := dial(t, first.address)
	done := statusOf(ctx, c)
	receive(t, first.calls).succeed(t)
	ok(t, receive(t, done))
	var told atomic.Int32
	first.answers(func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		told.Add(1)
		return first.naming(first, 5, first, second), nil
	})
	eventually(t, "the idle client asked for the nodes", func() bool { return told.Load() > 0 })
	first.freeze()
	second.follows(second, 6, first, second)
	done = statusOf(ctx, c)
	receive(t, second.calls).succeed(t)
	ok(t, receive(t, done))
}

func TestOneConnectionIsKeptAndItIsToTheLeader(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	host := cluster.Host()
	c := dial(t, cluster.Addr(cluster.Leader()%3+1), host.Option())
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	must(c.Join(ctx, client.Member{ID: "b"}))(t)
	receive(t, lead(ctx, t, m, "job").turns)
	eventually(t, "only the leader is connected", func() bool { return slices.Equal(host.Connections(), []string{cluster.Addr(cluster.Leader())}) })
	ok(t, c.Close())
	is(t, "connections after Close", len(host.Connections()), 0)
}

func TestViewsSpreadOverNodesThatTheListDoesNotName(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	used := map[string]bool{}
	eventually(t, "views used both other nodes", func() bool {
		host := cluster.Host()
		c := dial(t, cluster.Addr(1), host.Option())
		defer c.Close()
		must(c.View(ctx))(t)
		for _, address := range host.Connections() {
			used[address] = true
		}
		return used[cluster.Addr(2)] && used[cluster.Addr(3)]
	})
}

func TestALeaderThatCannotBeReachedIsReachedThroughAnotherNode(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	host := cluster.Host()
	host.CutOff(cluster.Leader())
	m := must(host.Client().Join(ctx, client.Member{ID: "a"}))(t)
	ok(t, m.Announce(ctx, items("k")...))
	renewed(t, m)
	host.Reconnect()
	eventually(t, "the client went straight to the leader", func() bool {
		return slices.Equal(host.Connections(), []string{cluster.Addr(cluster.Leader())})
	})
}

func TestAnotherClusterIsRefused(t *testing.T) {
	ctx, cluster := start(t)
	c := dial(t, cluster.Addr()+","+refusing(t), client.WithClusterID("other"))
	_, err := c.Status(ctx)
	fails(t, err, client.ErrWrongCluster, `"other"`)
	_, err = c.View(ctx)
	fails(t, err, client.ErrWrongCluster)
	_, err = c.Join(ctx, client.Member{ID: "a"})
	fails(t, err, client.ErrWrongCluster)
}

func TestTheFirstClusterIsPinned(t *testing.T) {
	ctx, ours := start(t)
	theirs := rollcalltest.Start(t)
	c := dial(t, ours.Addr())
	id := must(c.Status(ctx))(t).ClusterId
	is(t, "the pinned id", c.ClusterID(), id)
	c.Learn(&pb.Node{Id: 2, Address: theirs.Addr(), Voter: true})
	ours.Stop()
	_, err := c.Status(brief(t, 500*time.Millisecond))
	fails(t, err, context.DeadlineExceeded)
	ours.Resume()
	is(t, "the cluster afterwards", must(c.Status(ctx))(t).ClusterId, id)
}

func TestACallMovesOnWhenItsAddressPassesToAnotherCluster(t *testing.T) {
	ctx, reused, other := begin(t), newFake(t, 1), newFake(t, 2)
	reused.follows(reused, 5, reused, other)
	done := statusOf(ctx, dial(t, reused.address))
	call, refusal := receive(t, reused.calls), fault.WrongCluster.Errorf("this node belongs to another cluster")
	reused.answers(func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) { return nil, refusal })
	call.end <- refusal
	receive(t, other.calls).succeed(t)
	ok(t, receive(t, done))
}

func TestWithNoQuorumCallsSaySoAndStaleReadsAnswer(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	c := cluster.Client()
	m := must(c.Join(ctx, client.Member{ID: "a"}))(t)
	survivor := cluster.Leader()
	cluster.Stop(survivor%3+1, (survivor+1)%3+1)
	eventually(t, "a read said that there is no quorum", func() bool {
		_, err := c.Status(brief(t, 300*time.Millisecond))
		return errors.Is(err, client.ErrNoQuorum)
	})
	err := m.Announce(brief(t, 300*time.Millisecond), items("k")...)
	fails(t, err, client.ErrNoQuorum, "majority")
	is(t, "the write surely did not happen", fault.From(err).NotApplied(), true)
	_, err = cluster.Client().Status(context.Background())
	fails(t, err, client.ErrNoQuorum)
	for _, reader := range []*client.Client{c, cluster.Client()} {
		stale := must(reads(reader).GetMember(ctx, &pb.GetMemberRequest{Id: "a", Stale: true}))(t)
		is(t, "the stale read has an age", stale.Age.AsDuration() > 0, true)
	}
	cluster.Resume()
	ok(t, m.Announce(ctx, items("later")...))
	is(t, "items", served(ctx, t, c), "later")
}

func TestAwaitLeaderReturnsAtTheNextTerm(t *testing.T) {
	ctx, cluster := start(t, rollcalltest.Nodes(3))
	c := cluster.Client()
	old := must(c.Leader(ctx))(t)
	var next *pb.GetLeaderResponse
	done := inBackground(func() (err error) { next, err = c.AwaitLeader(ctx, old.Term); return err })
	must(admin(c).TransferLeadership(ctx, &pb.TransferLeadershipRequest{}))(t)
	ok(t, receive(t, done))
	is(t, "a later term", next.Term > old.Term, true)
}

func TestStreamsGoToTheLeader(t *testing.T) {
	ctx, cluster := start(t)
	stream := must(reads(cluster.Client()).Fetch(ctx, &pb.FetchRequest{}))(t)
	is(t, "the first page is a reset", must(stream.Recv())(t).Reset_, true)
}

func TestEveryCallCarriesTheTokenAndThePinnedCluster(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // It has a certificate for loopback.
	donor.Close()
	ctx, node := begin(t), newFake(t, 1, grpc.Creds(credentials.NewServerTLSFromCert(&donor.TLS.Certificates[0])))
	trust := client.WithTLS(donor.Client().Transport.(*http.Transport).TLSClientConfig)
	done := statusOf(ctx, dial(t, node.address, trust, client.WithToken(" secret\r\n")))
	call := receive(t, node.calls)
	headers, _ := metadata.FromIncomingContext(call.stream.Context())
	is(t, "headers", fmt.Sprint(headers["authorization"], headers["rollcall-cluster-id"]), "[Bearer secret] [fake]")
	call.succeed(t)
	ok(t, receive(t, done))
}

func TestATokenIsNeverSentWithoutTLS(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	node.answers(func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		t.Error("the node was called")
		return nil, status.Error(codes.Unknown, "unexpected")
	})
	_, err := dial(t, node.address, client.WithToken("secret")).Status(ctx)
	is(t, fmt.Sprint(err), errors.Is(err, client.ErrInvalid), true)
}

func TestABootstrapServerIsAskedAgainUntilItNamesTheLeader(t *testing.T) {
	ctx, server, leader := begin(t), newFake(t, 1), newFake(t, 2)
	var asked atomic.Int32
	server.answers(func(context.Context, *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		if asked.Add(1) == 1 {
			return nil, status.Error(codes.Unknown, "an unknown error")
		}
		return server.naming(leader, 5), nil
	})
	c := dial(t, server.address, never)
	// Calls may go through the server until the leader has answered.
	for direct := false; !direct; {
		done := statusOf(ctx, c)
		select {
		case call := <-server.calls:
			call.succeed(t)
		case call := <-leader.calls:
			direct = true
			call.succeed(t)
		case <-ctx.Done():
		}
		ok(t, receive(t, done))
	}
}

func TestALateCallHoldsAQuestionElsewhereAndIsCutOffByANewerTerm(t *testing.T) {
	ctx, old, next := begin(t), newFake(t, 1), newFake(t, 2)
	old.follows(old, 5, old, next)
	var glances atomic.Int32
	held, elected := make(chan uint64, 1), make(chan struct{})
	next.answers(func(ctx context.Context, r *pb.GetLeaderRequest) (*pb.GetLeaderResponse, error) {
		if r.Wait.AsDuration() < time.Second {
			glances.Add(1)
			return next.naming(old, 5, old, next), nil
		}
		held <- r.AfterTerm
		<-elected
		return next.naming(next, 6, old, next), nil
	})
	c := dial(t, old.address, never)
	read := statusOf(ctx, c)
	write := inBackground(func() error { _, err := admin(c).DrainMember(ctx, &pb.DrainMemberRequest{Id: "a"}); return err })
	receive(t, old.calls)
	receive(t, old.calls)
	old.freeze()
	is(t, "the held question's term", receive(t, held), 5)
	is(t, "other questions", glances.Load(), 1)
	close(elected)
	fails(t, receive(t, write), client.ErrUnknownOutcome)
	again := receive(t, next.calls)
	is(t, "the call sent again", again.Method, pb.Cluster_GetStatus_FullMethodName)
	again.succeed(t)
	ok(t, receive(t, read))
}

func TestOnlyCallsThatAreSafeToRepeatAreSentAgain(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	c := dial(t, node.address)
	for _, row := range []struct {
		method   string
		request  any
		repeated bool
	}{
		{pb.Cluster_ListRoles_FullMethodName, &pb.ListRolesRequest{}, true},
		{pb.Members_Register_FullMethodName, &pb.RegisterRequest{}, true},
		{pb.Members_Announce_FullMethodName, &pb.AnnounceRequest{Sequence: 1}, true},
		{pb.Members_Announce_FullMethodName, &pb.AnnounceRequest{}, false},
		{pb.Admin_EvictMember_FullMethodName, &pb.EvictMemberRequest{Epoch: 1}, true},
		{pb.Admin_EvictMember_FullMethodName, &pb.EvictMemberRequest{}, false},
		{pb.Admin_TransferLeadership_FullMethodName, &pb.TransferLeadershipRequest{Id: new(int32)}, true},
		{"/later.v9.Service/Method", &pb.Node{}, false},
	} {
		done := inBackground(func() error { return c.Conn().Invoke(ctx, row.method, row.request, &pb.Node{}) })
		receive(t, node.calls).end <- status.Error(codes.Unavailable, "the stream broke")
		if row.repeated {
			receive(t, node.calls).succeed(t)
			ok(t, receive(t, done))
		} else {
			fails(t, receive(t, done), client.ErrUnknownOutcome)
		}
	}
}

func TestVotersOnlyFetchesFromNoObserver(t *testing.T) {
	ctx, observer, voter := begin(t), newFake(t, 4), newFake(t, 1)
	observer.follows(voter, 5, voter)
	follow(ctx, t, dial(t, observer.address, client.WithVotersOnly()))
	for range 5 {
		select {
		case f := <-voter.fetches:
			f.end <- fault.Behind.Errorf("go elsewhere")
		case <-observer.fetches:
			t.Fatal("the observer was fetched from")
		case <-ctx.Done():
			t.Fatal("the voter was not fetched from")
		}
	}
}

func TestABusyNodeIsLeftAloneForAsLongAsItAsks(t *testing.T) {
	ctx, node := begin(t), newFake(t, 1)
	calling, cancel := context.WithCancel(ctx)
	defer cancel()
	done := statusOf(calling, dial(t, node.address, client.WithRetryBackoff(time.Millisecond)))
	for _, hint := range []time.Duration{time.Millisecond, time.Hour} {
		call, refusal := receive(t, node.calls), must(proto.Marshal(client.ErrBusy.Errorf("busy").After(hint).GRPCStatus().Proto()))(t)
		ok(t, call.stream.Send(&pb.BatchResponse{Replies: []*pb.Reply{{Id: call.Id, Error: refusal}}}))
	}
	select {
	case <-node.calls:
		t.Error("the call came again")
	case <-time.After(200 * time.Millisecond):
	}
	cancel()
	fails(t, receive(t, done), context.Canceled)
}
