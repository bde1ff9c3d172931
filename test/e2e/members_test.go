//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

const (
	alive   = pb.MemberState_MEMBER_STATE_ALIVE
	suspect = pb.MemberState_MEMBER_STATE_SUSPECT
	dead    = pb.MemberState_MEMBER_STATE_DEAD

	// fleetClients is how many clients, each with connections of its own, a fleet is spread over.
	fleetClients = 20
	// callers is how many calls the tests keep in flight when they have many to make.
	callers = 256
)

func join(t testing.TB, cl *client.Client, member client.Member) *client.Membership {
	t.Helper()
	m, err := cl.Join(patient(t), member)
	must(t, err)
	return m
}

func openView(t testing.TB, cl *client.Client, options ...client.ViewOption) *client.View {
	t.Helper()
	view, err := cl.View(patient(t), options...)
	must(t, err)
	return view
}

// clientOf returns a client that reaches this node, whichever it means to call.
func clientOf(c *harness.Cluster, node func() *harness.Node) *client.Client {
	return c.Client("pinned", client.WithDialOptions(grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", node().Listen)
	})))
}

// inParallel calls do with each number below count, from at most workers goroutines.
func inParallel(t testing.TB, workers, count int, do func(i int) error) {
	t.Helper()
	var group errgroup.Group
	var next atomic.Int64
	for range workers {
		group.Go(func() error {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
}

func awaitState(t testing.TB, view *client.View, id string, state pb.MemberState) (member *pb.Member) {
	t.Helper()
	eventually(t, fmt.Sprint(id, " to be ", state), func() error {
		if member = view.Member(id); member.GetState() != state {
			return fmt.Errorf("it is %v", member)
		}
		return nil
	})
	return member
}

func status(t testing.TB, cl *client.Client) *pb.GetStatusResponse {
	t.Helper()
	answer, err := cl.Status(patient(t))
	must(t, err)
	return answer
}

// events lists the recent events of these kinds, for one member or, with no id, for all.
func events(t testing.TB, cl *client.Client, id string, kinds ...pb.EventKind) (found []*pb.Event) {
	t.Helper()
	for request := (&pb.ListEventsRequest{Member: id}); ; {
		page, err := pb.NewClusterClient(cl.Conn()).ListEvents(patient(t), request)
		must(t, err)
		found = append(found, slices.DeleteFunc(page.Events, func(e *pb.Event) bool { return !slices.Contains(kinds, e.Kind) })...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return found
		}
	}
}

// A fleet is a group of members that beat, and remembers their records as they were at the start.
type fleet struct {
	members []*client.Membership
	first   map[string]*pb.Member
	reader  *client.Client
	group   string
}

// joinFleet joins members like the pattern. Their clients bear the name of its group.
func joinFleet(t testing.TB, c *harness.Cluster, size int, pattern client.Member) *fleet {
	t.Helper()
	clients := make([]*client.Client, min(size, fleetClients))
	for i := range clients {
		clients[i] = c.Client(pattern.Group)
	}
	f := &fleet{members: make([]*client.Membership, size), reader: clients[0], group: pattern.Group}
	ctx := patient(t)
	inParallel(t, callers, size, func(i int) (err error) {
		member := pattern
		member.ID = fmt.Sprintf("%s-%03d", pattern.Group, i)
		f.members[i], err = clients[i%len(clients)].Join(ctx, member)
		return err
	})
	f.first = f.records(t)
	return f
}

func (f *fleet) records(t testing.TB) map[string]*pb.Member {
	t.Helper()
	records := map[string]*pb.Member{}
	for request := (&pb.ListMembersRequest{Group: f.group}); ; {
		page, err := pb.NewClusterClient(f.reader.Conn()).ListMembers(patient(t), request)
		must(t, err)
		for _, member := range page.Members {
			records[member.Id] = member
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return records
		}
	}
}

// harm waits until every member has had a beat acknowledged, and then counts those that have lost
// their epoch, and those that have been suspect, since the fleet joined.
func (f *fleet) harm(t testing.TB) (died, suspected int) {
	t.Helper()
	for i, before := range f.leaseEnds() {
		await(t, "a renewal for "+f.members[i].ID(), func() bool { return f.members[i].LeaseEnd().After(before) })
	}
	now := f.records(t)
	for id, first := range f.first {
		switch m := now[id]; {
		case m.GetEpoch() != first.Epoch || m.State == dead:
			died++
		case m.State != alive || !proto.Equal(m.StateSince, first.StateSince):
			suspected++
		}
	}
	return died, suspected
}

func (f *fleet) leaseEnds() (ends []time.Time) {
	for _, m := range f.members {
		ends = append(ends, m.LeaseEnd())
	}
	return ends
}

func (f *fleet) wantNoneDied(t testing.TB) {
	t.Helper()
	if died, _ := f.harm(t); died > 0 {
		t.Fatalf("%d living members died: %v", died, f.verdicts(t))
	}
}

func (f *fleet) wantNoneSuspected(t testing.TB) {
	t.Helper()
	if died, suspected := f.harm(t); died+suspected > 0 {
		t.Fatalf("%d living members died and %d were suspect: %v", died, suspected, f.verdicts(t))
	}
}

func (f *fleet) verdicts(t testing.TB) []*pb.Event {
	all := events(t, f.reader, "", pb.EventKind_EVENT_KIND_SUSPECT, pb.EventKind_EVENT_KIND_DEAD, pb.EventKind_EVENT_KIND_LEADER)
	return all[:min(len(all), 10)]
}

// A rawMember is registered by a plain call and never beats. Unlike a Membership, it does not
// coalesce its writes or restore its items.
type rawMember struct {
	id    string
	epoch uint64
}

const incarnation = "incarnation-of-the-tests"

func register(t testing.TB, conn grpc.ClientConnInterface, id string) rawMember {
	t.Helper()
	answer, err := pb.NewMembersClient(conn).Register(patient(t), &pb.RegisterRequest{
		Id: id, Incarnation: incarnation, SessionTimeout: durationpb.New(time.Minute),
	})
	must(t, err)
	return rawMember{id, answer.Epoch}
}

func (m rawMember) put(ctx context.Context, conn grpc.ClientConnInterface, key, value string) (revision uint64, err error) {
	answer, err := pb.NewMembersClient(conn).Announce(ctx, &pb.AnnounceRequest{
		Id: m.id, Epoch: m.epoch, Incarnation: incarnation, Put: []*pb.Item{{Key: key, Value: value}},
	})
	return answer.GetRevision(), err
}

// churn makes count changes, each with a value of the size, over a few keys.
func (m rawMember) churn(t testing.TB, conn grpc.ClientConnInterface, count, valueBytes int) {
	t.Helper()
	ctx := within(t, 3*harness.Patience)
	padding := strings.Repeat("v", valueBytes)
	inParallel(t, min(callers, 1<<20/valueBytes), count, func(i int) error {
		_, err := m.put(ctx, conn, fmt.Sprint("churn/", i%100), strconv.Itoa(i)+padding)
		return err
	})
}

// runMember starts "controller run" with no command, and waits until it is a member.
func runMember(t testing.TB, c *harness.Cluster, view *client.View, id string, flags ...string) *harness.Process {
	t.Helper()
	p := c.Spawn(id, append([]string{"run", "--id", id}, flags...)...)
	await(t, id+" to beat", func() bool {
		m := view.Member(id)
		return m.GetState() == alive && m.Ready
	})
	time.Sleep(beatInterval + beatInterval/2) // Its stream of beats is open by then.
	return p
}

// watch starts "controller watch -o json" for the members.
func watch(c *harness.Cluster) *harness.Process {
	p := c.Spawn("watch", "watch", "-o", "json", "--kind", "members")
	p.AwaitLog("Watching")
	return p
}

// awaitVerdict returns the record with which watch showed a member in the state, and when it did.
func awaitVerdict(t testing.TB, watcher *harness.Process, id string, state pb.MemberState) (*pb.Member, time.Time) {
	t.Helper()
	line := watcher.AwaitOutput(strconv.Quote(id), state.String())
	var change pb.Change
	must(t, protojson.Unmarshal([]byte(line.Text), &change))
	i := slices.IndexFunc(change.Members, func(m *pb.Member) bool { return m.Id == id && m.State == state })
	if i < 0 {
		t.Fatalf("%s is not %v in %s", id, state, line.Text)
	}
	return change.Members[i], line.At
}

func httpCall(t testing.TB, method, url, body string) (code int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(patient(t), method, url, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}
