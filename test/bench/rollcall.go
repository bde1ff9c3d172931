package main

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// rollcall runs on its defaults. An owner is a member, a set is a group, and what is read is a
// role's data. A node's first spare address is for HTTP.
type rollcall struct{}

func (rollcall) version(o options) (string, error) {
	out, err := exec.Command(filepath.Join(o.bin, "controller"), "version").Output()
	if err != nil {
		return "", fmt.Errorf("cannot run the controller: %w; \"make bench\" builds it", err)
	}
	return strings.Join(strings.Fields(string(out)), " "), nil
}

func (rollcall) command(c *cluster, n *node) ([]string, error) {
	return []string{filepath.Join(c.bin, "controller"), "serve", "--node-id", fmt.Sprint(n.id), "--data-dir", n.dir,
		"--listen", n.address, "--http-listen", n.spare[0], fmt.Sprint("--pprof=", c.profiles != ""),
		"--voters", c.list(",", func(n *node) string { return fmt.Sprintf("%d@%s", n.id, n.address) })}, nil
}

func (rollcall) leads(ctx context.Context, n *node) (bool, error) {
	body, err := get(ctx, n.spare[0], "/v1/status")
	if err != nil {
		return false, err
	}
	var status struct{ LeaderID int }
	err = json.Unmarshal(body, &status)
	return status.LeaderID == n.id, err
}

// beats are counted by the members, since a node has no metric of those on streams.
func (rollcall) beats(ctx context.Context, _ *node, h *host) (float64, error) { return h.answered(ctx) }

// A countedSession counts the answers to a lone member's beats.
type countedSession struct{ grpc.ClientStream }

func (s countedSession) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if answer, ok := m.(*pb.SessionResponse); ok && err == nil && answer.Sequence != 0 {
		answeredBeats.Add(1)
	}
	return err
}

func countBeats(ctx context.Context, desc *grpc.StreamDesc, c *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, c, method, options...)
	if err == nil && method == pb.Members_Session_FullMethodName {
		stream = countedSession{stream}
	}
	return stream, err
}

func (rollcall) quickTimeout(bool) time.Duration { return 0 }
func (rollcall) beating() terms                  { return terms{Timeout: 5 * time.Second, Beat: time.Second} }

func (rollcall) dial(ctx context.Context, to target) (conn, error) {
	c, err := client.New(strings.Join(to.Addresses, ","), client.WithDialOptions(grpc.WithChainStreamInterceptor(countBeats),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dialFirst(ctx, address) })))
	if err != nil {
		return nil, err
	}
	r := &rollcallConn{Client: c, ctx: ctx, terms: to.Terms}
	if to.via != viaClient {
		return dialPlain(r, to)
	}
	return r, nil
}

type rollcallConn struct {
	*client.Client
	ctx   context.Context
	terms terms

	mu sync.Mutex
	// leaves end the writers, whose deaths would otherwise fall in a later measure.
	leaves []func(context.Context) error
}

func (c *rollcallConn) close() {
	ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
	defer cancel()
	_ = each(len(c.leaves), setupWidth, func(i int) error { return c.leaves[i](ctx) })
	c.Close()
}

func (c *rollcallConn) atClose(leave func(context.Context) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaves = append(c.leaves, leave)
}

func (*rollcallConn) prepare(context.Context, string) error { return nil }

func (c *rollcallConn) member(ctx context.Context, o owner, labels map[string]string) (*client.Membership, error) {
	return c.Join(ctx, client.Member{ID: o.id(), Group: o.set, Labels: labels, SessionTimeout: c.terms.Timeout, HeartbeatInterval: c.terms.Beat})
}

func (c *rollcallConn) writer(ctx context.Context, o owner) (writeFunc, error) {
	m, err := c.member(ctx, o, nil)
	if err != nil {
		return nil, err
	}
	c.atClose(m.Leave)
	key := o.key(0)
	return func(ctx context.Context, value string) (int64, error) {
		err := m.Announce(ctx, client.Item{Key: key, Value: value})
		return int64(m.Revision()), err
	}, nil
}

func (c *rollcallConn) reader(ctx context.Context, o owner, value string) (readFunc, error) {
	m, err := c.member(ctx, o, nil)
	if err != nil {
		return nil, err
	}
	name := o.id()
	if err := m.Lead(ctx, name, func(ctx context.Context, token uint64) error { return m.SetRoleData(ctx, name, token, value) }); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (string, error) {
		role, err := c.Role(ctx, name)
		return role.GetData(), err
	}, m.Leave(ctx)
}

// follow passes on a set's changes from now until ctx ends.
func (c *rollcallConn) follow(ctx context.Context, set string, kind client.Kind, changed func(*pb.Change)) error {
	view, err := c.View(ctx, client.Group(set), client.Kinds(kind))
	if err != nil {
		return err
	}
	changes := view.ChangesSince(ctx, view.State())
	go func() {
		for change := range changes {
			changed(change)
		}
	}()
	return nil
}

func (c *rollcallConn) watch(ctx context.Context, o owner, seen func(string)) error {
	return c.follow(ctx, o.set, client.KindItems, func(change *pb.Change) {
		for _, item := range change.Items.GetPut() {
			seen(item.Value)
		}
	})
}

func (c *rollcallConn) fill(ctx context.Context, o owner, values []string) error {
	m, err := c.member(ctx, o, nil)
	if err != nil {
		return err
	}
	items := make([]client.Item, len(values))
	for i, value := range values {
		items[i] = client.Item{Key: o.key(i), Value: value}
	}
	return m.Announce(ctx, items...)
}

// load waits for the present revision, since a view may otherwise begin a little in the past.
func (c *rollcallConn) load(ctx context.Context, set string, _ int) (iter.Seq[string], error) {
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	view, err := c.View(ctx, client.Group(set))
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return func(yield func(string) bool) {
		for item := range view.Items("") {
			if !yield(item.Value) {
				return
			}
		}
	}, view.WaitFor(ctx, status.Revision)
}

func (c *rollcallConn) join(ctx context.Context, o owner) error {
	_, err := c.member(ctx, o, map[string]string{"value": valueOf(o.n)})
	return err
}

func (c *rollcallConn) members(ctx context.Context, set string) (int, error) {
	status, err := c.Status(ctx)
	counts := status.GetGroups()[set]
	return int(counts.GetAlive() + counts.GetSuspect()), err
}

func (c *rollcallConn) watchMembers(ctx context.Context, set string, _ int, told func(int, bool)) error {
	return c.follow(ctx, set, client.KindMembers, func(change *pb.Change) {
		for _, m := range change.Members {
			if m.State != pb.MemberState_MEMBER_STATE_ALIVE {
				told(ownerNumber(m.Id), m.State == pb.MemberState_MEMBER_STATE_DEAD)
			}
		}
	})
}
