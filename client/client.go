package client

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Client is one process's connection to a cluster. It keeps one TCP connection to each node that
// it is using, and none to the others. Its members share one stream for their beats, and its
// concurrent calls share another.
type Client struct {
	*network
	finder   *finder
	session  *session
	replicas replicas
	// written is the highest revision that a member of this Client has written.
	written atomic.Uint64
}

// New returns a Client for a list such as "ctl-1:7400,ctl-2:7400". A name with several addresses
// stands for all of them. Nothing is resolved or dialled until the Client is used.
func New(bootstrapList string, options ...Option) (*Client, error) {
	s := settings{requestTimeout: defaultRequestTimeout, retryBackoff: defaultRetryBackoff}
	for _, option := range options {
		option(&s)
	}
	servers, err := bootstrap.ParseServers(bootstrapList)
	switch {
	case err != nil:
		return nil, fault.Invalid.Errorf("%v", err)
	case len(servers) == 0:
		return nil, fault.Invalid.Errorf("the list of bootstrap servers is empty; name at least one, such as 127.0.0.1:7400")
	case s.requestTimeout <= 0 || s.retryBackoff <= 0:
		return nil, fault.Invalid.Errorf("the request timeout (%v) and the retry backoff (%v) must be above zero", s.requestTimeout, s.retryBackoff)
	}
	if s.tlsFiles != nil {
		store, err := certs.Open(*s.tlsFiles)
		if err != nil {
			return nil, fault.Invalid.Errorf("%v", err)
		}
		s.dialOptions = append(store.DialOptions(), s.dialOptions...)
	}
	if s.logger == nil {
		s.logger = slog.New(slog.DiscardHandler)
	}
	c := &Client{network: newNetwork(s, servers), replicas: replicas{byFilter: map[string]*replica{}}}
	c.finder = newFinder(c.network)
	c.session = newSession(c.finder)
	return c, nil
}

// Close stops the Client's calls, views and members, and waits for its goroutines. Members that
// have not left look as if they had crashed: suspect at once, and dead after their timeout.
func (c *Client) Close() error {
	c.tasks.stop()
	c.links.closeAll()
	return nil
}

// Conn sends any call to the leader, through another node if the leader cannot be reached. Use it
// with the generated clients, as in rollcallv1.NewAdminClient(c.Conn()).
//
// A call is sent again only when that is safe; a write that was cut off and is not safe to repeat
// gives ErrUnknownOutcome. A call waits for a leader until its deadline, or for the request timeout
// if it has none. A stale read needs no leader. Call options have no effect on unary calls.
func (c *Client) Conn() grpc.ClientConnInterface { return conn{c.finder} }

// ClusterID is the pinned cluster id, or empty before any node has answered.
func (c *Client) ClusterID() string { return c.nodes.clusterID() }

// Learn adds nodes to those that the Client tries, until the cluster names its nodes again.
func (c *Client) Learn(nodes ...*pb.Node) { c.nodes.add(nodes) }

// Leader asks who leads.
func (c *Client) Leader(ctx context.Context) (*pb.GetLeaderResponse, error) {
	return pb.NewClusterClient(c.Conn()).GetLeader(ctx, &pb.GetLeaderRequest{})
}

// AwaitLeader blocks until a leader of a term after the given one is known, or ctx ends.
func (c *Client) AwaitLeader(ctx context.Context, afterTerm uint64) (*pb.GetLeaderResponse, error) {
	return c.finder.awaitLeader(ctx, afterTerm)
}

func (f *finder) awaitLeader(ctx context.Context, afterTerm uint64) (*pb.GetLeaderResponse, error) {
	ctx, cancel := f.tasks.bind(ctx)
	defer cancel()
	found, err := f.search(ctx, f.newManager(), quest{afterTerm: afterTerm})
	if err != nil {
		return nil, err
	}
	defer found.link.release()
	f.hinted(hintOf(found.answer))
	return found.answer, nil
}

// Status reads the leader, the revision and the counts of members, items and roles.
func (c *Client) Status(ctx context.Context) (*pb.GetStatusResponse, error) {
	return pb.NewClusterClient(c.Conn()).GetStatus(ctx, &pb.GetStatusRequest{})
}

// Role reads a role with its data, linearizably. An unknown one gives ErrNotFound.
func (c *Client) Role(ctx context.Context, name string) (*pb.Role, error) {
	return pb.NewClusterClient(c.Conn()).GetRole(ctx, &pb.GetRoleRequest{Name: name})
}

// CheckToken returns nil if the fencing token is the role's current one, and ErrStaleToken if it is not.
func (c *Client) CheckToken(ctx context.Context, role string, token uint64) error {
	if err := membership.CheckName("role", role); err != nil {
		return err
	}
	answer, err := pb.NewClusterClient(c.Conn()).CheckToken(ctx, &pb.CheckTokenRequest{Role: role, Token: token})
	switch {
	case err != nil || answer.Current:
		return err
	case answer.Primary == "":
		return fault.StaleToken.Errorf("token %d is not current: role %q has no primary", token, role)
	}
	return fault.StaleToken.Errorf("token %d is not current: %q holds role %q with token %d", token, answer.Primary, role, answer.Token)
}

// tasks owns a Client's goroutines.
type tasks struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	mu     sync.Mutex
	group  sync.WaitGroup
}

// start runs the task unless the Client is closed, and reports whether it does.
func (t *tasks) start(task func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.group.Go(task)
	return true
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel(ErrClosed)
	t.mu.Unlock()
	t.group.Wait()
}

// bind returns a context that also ends when the Client is closed.
func (t *tasks) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return endingWith(ctx, t.ctx)
}

// endingWith returns a child of ctx that also ends with the other context, and with its cause.
func endingWith(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { stop(); cancel(nil) }
}

// signal wakes the reader of a channel with room for one value.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// because adds a cause to an error. Both match errors.Is, and the first decides the gRPC status.
func because(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, cause)
}
