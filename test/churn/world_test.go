//go:build linux

package churn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/rpc"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

const (
	sessionTimeout = 2 * time.Second
	// Members with neighbouring serial numbers make a team, which shares a group and a role.
	teamSize = 3
)

// A world is what comes and goes around a cluster.
type world struct {
	cluster *harness.Cluster
	// resident lasts the whole run, with a member and a view.
	resident *client.Client
	member   *client.Membership
	view     *client.View
	web      *http.Client
}

func newWorld(t testing.TB, c *harness.Cluster) *world {
	w := &world{cluster: c, resident: c.Client("resident"), web: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	var err error
	w.member, err = w.resident.Join(t.Context(), client.Member{ID: "resident"})
	harness.Must(t, err)
	w.view, err = w.resident.View(t.Context())
	harness.Must(t, err)
	return w
}

// fillEvents fills the list of recent events, which the churn alone would take minutes over.
func (w *world) fillEvents(ctx context.Context) error {
	var all errgroup.Group
	for i := range 50 {
		all.Go(func() error {
			m, err := w.resident.Join(ctx, client.Member{ID: fmt.Sprint("filler-", i)})
			for round := 0; err == nil && round < membership.MaxEvents/50; round++ {
				err = m.SetReady(ctx, round%2 == 1)
			}
			if err != nil {
				return err
			}
			return m.Leave(ctx)
		})
	}
	return all.Wait()
}

func (w *world) activities(run time.Duration, speedup int) []*activity {
	seldom := time.Second / time.Duration(speedup)
	often := seldom / 4
	return []*activity{
		{name: "members that lead, and then leave or are cut off", every: often, round: w.live},
		{name: "members that never beat", every: often, round: w.expire},
		{name: "large items put and dropped", every: time.Second / 4, round: w.replaceItems},
		{name: "views", every: seldom, round: w.openView},
		{name: "gRPC fetches", every: seldom, round: w.abandonFetch},
		{name: "long polls", every: often, round: w.abandonPoll},
		{name: "event streams", every: seldom, round: w.abandonStream},
		{name: "paged lists", every: often, round: w.abandonList},
		{name: "silent connections", every: often, round: w.connect},
		// Each voter leads in each third of the run, since a leader uses more than a follower.
		{name: "changes of leader", every: min(run/12, time.Minute), round: w.transfer},
	}
}

func linger() { time.Sleep(time.Second + rand.N(time.Second)) }

func (w *world) anyNode() *harness.Node { return w.cluster.Nodes[rand.N(len(w.cluster.Nodes))] }

func (w *world) newClient() (*client.Client, error) { return client.New(w.anyNode().Address) }

func (w *world) live(ctx context.Context, serial int) error {
	c, err := w.newClient()
	if err != nil {
		return err
	}
	defer c.Close()
	id, team := fmt.Sprint("member-", serial), fmt.Sprint("team-", serial/teamSize)
	m, err := c.Join(ctx, client.Member{ID: id, Group: team, Address: id + ":9000", Labels: map[string]string{id: team}, SessionTimeout: sessionTimeout})
	if err != nil {
		return err
	}
	if err := errors.Join(m.SetPositions(map[string]int64{id: 1}), m.Announce(ctx, client.Item{Key: id + "/a"}, client.Item{Key: id + "/b"}), m.Drop(ctx, id+"/a")); err != nil {
		return err
	}
	led := make(chan error, 1)
	go func() {
		led <- m.Lead(ctx, team, func(ctx context.Context, _ uint64) error {
			<-ctx.Done()
			return nil
		})
	}()
	if linger(); serial%2 == 0 {
		err = m.Leave(ctx)
	}
	c.Close()
	if ended := <-led; !errors.Is(ended, client.ErrLeft) && !errors.Is(ended, client.ErrClosed) {
		return fmt.Errorf("the campaign of %s ended with: %w", id, ended)
	}
	return err
}

func (w *world) expire(ctx context.Context, serial int) error {
	conn, err := rpc.Dial(w.anyNode().Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	to, id := pb.NewMembersClient(conn), fmt.Sprint("mayfly-", serial)
	joined, err := to.Register(ctx, &pb.RegisterRequest{Id: id, Incarnation: id, Group: id, SessionTimeout: durationpb.New(sessionTimeout)})
	if err != nil {
		return err
	}
	_, announced := to.Announce(ctx, &pb.AnnounceRequest{Id: id, Epoch: joined.Epoch, Incarnation: id, Sequence: 1, Put: []*pb.Item{{Key: id}}})
	_, err = to.Campaign(ctx, &pb.CampaignRequest{Id: id, Epoch: joined.Epoch, Incarnation: id, Sequence: 2, Role: id})
	return errors.Join(announced, err)
}

// replaceItems writes enough for a snapshot and a trim of the log about every 20 seconds.
func (w *world) replaceItems(ctx context.Context, serial int) error {
	items := make([]client.Item, 6)
	for i := range items {
		items[i] = client.Item{Key: fmt.Sprintf("bulk/%d/%d", serial, i), Value: strings.Repeat("v", membership.MaxValueBytes)}
	}
	if err := w.member.Replace(ctx, items); err != nil {
		return err
	}
	return w.view.WaitFor(ctx, w.member.Revision())
}

func (w *world) openView(ctx context.Context, serial int) error {
	c, err := w.newClient()
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.View(ctx, client.Prefix(fmt.Sprint("member-", serial)), client.Positions())
	linger()
	return err
}

// abandonFetch goes away in the middle of a reset.
func (w *world) abandonFetch(ctx context.Context, _ int) error {
	conn, err := rpc.Dial(w.anyNode().Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := pb.NewClusterClient(conn).Fetch(ctx, &pb.FetchRequest{Filter: &pb.Filter{Kinds: []pb.ChangeKind{client.KindEvents}}})
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

// get reads an answer until it ends or ctx does.
func (w *world) get(ctx context.Context, path, accept string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.anyNode().URL(path), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Accept", accept)
	response, err := w.web.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	return string(text), err
}

// hangUp lets a reader of the feed run for a second, and fails if it ends by itself.
func hangUp(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := read(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(errors.New("the reader ended by itself"), err)
	}
	return nil
}

func (w *world) abandonPoll(ctx context.Context, serial int) error {
	return hangUp(ctx, func(ctx context.Context) (err error) {
		for cursor, text := "", ""; err == nil; {
			text, err = w.get(ctx, fmt.Sprintf("/v1/changes?wait=5m&kind=members&group=nobody-%d&cursor=%s", serial, cursor), "")
			cursor, _, _ = strings.Cut(strings.TrimPrefix(text, `{"cursor":"`), `"`)
		}
		return err
	})
}

func (w *world) abandonStream(ctx context.Context, serial int) error {
	return hangUp(ctx, func(ctx context.Context) error {
		_, err := w.get(ctx, fmt.Sprint("/v1/changes?prefix=team-", serial), "text/event-stream")
		return err
	})
}

func (w *world) abandonList(ctx context.Context, serial int) error {
	path := "/v1/" + []string{"members", "items", "roles", "events"}[serial%4] + "?pageSize=1"
	text, err := w.get(ctx, path, "")
	if strings.Contains(text, `"nextPageToken":""`) {
		return fmt.Errorf("%s has no second page", path)
	}
	return err
}

func (w *world) connect(ctx context.Context, serial int) error {
	n := w.anyNode()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", []string{n.Listen, n.HTTP}[serial%2])
	if err != nil {
		return err
	}
	linger()
	return conn.Close()
}

func (w *world) transfer(ctx context.Context, _ int) error {
	leader, err := w.resident.Leader(ctx)
	if err == nil {
		_, err = pb.NewAdminClient(w.resident.Conn()).TransferLeadership(ctx, &pb.TransferLeadershipRequest{Id: new(leader.LeaderId%3 + 1)})
	}
	return err
}
