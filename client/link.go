package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// linger is how long a connection outlives its last use, so that finding a node and using it
// need only one.
const linger = 250 * time.Millisecond

type lookupFunc = func(ctx context.Context, host string) ([]string, error)

// A network is what all parts of a Client share: its settings, nodes and connections.
type network struct {
	settings
	tasks tasks
	nodes directory
	links pool
	// trouble is why the latest search found no leader; nil once one has.
	trouble atomic.Pointer[fault.Error]
}

func newNetwork(s settings, servers []bootstrap.Node) *network {
	n := &network{settings: s, nodes: directory{
		servers: servers, votersOnly: s.votersOnly, cluster: s.clusterID, resolved: make([][]string, len(servers))}}
	n.tasks.ctx, n.tasks.cancel = context.WithCancelCause(context.Background())
	base := []grpc.DialOption{grpc.WithPerRPCCredentials(headers{&n.nodes, s.token})}
	if s.lookup == nil {
		n.lookup = net.DefaultResolver.LookupHost
	} else {
		base = append(base, grpc.WithContextDialer(dialerWith(s.lookup)))
	}
	n.dialOptions = append(base, s.dialOptions...)
	return n
}

func dialerWith(lookup lookupFunc) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (conn net.Conn, err error) {
		host, port, _ := net.SplitHostPort(address)
		hosts := []string{host}
		if net.ParseIP(host) == nil {
			if hosts, err = lookup(ctx, host); err == nil {
				err = &net.DNSError{Err: "no address", Name: host}
			}
		}
		for _, host := range hosts {
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, port)); err == nil {
				break
			}
		}
		return conn, err
	}
}

// A pool holds the open links.
type pool struct {
	mu   sync.Mutex
	open []*link
}

// A link is a connection to one node. It closes when nobody holds it.
type link struct {
	*network
	address string
	conn    *grpc.ClientConn
	// node is the id of the node that last answered, or bootstrap.UnknownID.
	node atomic.Int32
	// pages counts the pages fetched, which show that the node lives even if an answer is slow.
	pages atomic.Uint64
	// usable ends when the link is given up. Its holders may finish, but it gets no new ones.
	usable  context.Context
	discard context.CancelFunc

	// The pool's mutex guards the rest. The timer closes the link if it has no holder, and
	// otherwise refreshes the directory.
	holders int
	timer   *time.Timer
}

// connect returns a held link to the node, and reuses one that leads there under any address.
func (n *network) connect(node bootstrap.Node) (*link, error) {
	n.links.mu.Lock()
	defer n.links.mu.Unlock()
	if n.tasks.ctx.Err() != nil {
		return nil, ErrClosed
	}
	for _, l := range n.links.open {
		if l.leadsTo(node) && l.usable.Err() == nil {
			l.holders++
			return l, nil
		}
	}
	options := n.dialOptions
	if name := n.nodes.nameOf(node); name != node.Address {
		options = append([]grpc.DialOption{grpc.WithAuthority(name)}, options...)
	}
	conn, err := rpc.Dial(node.Address, options...)
	if err != nil {
		return nil, fault.Invalid.Errorf("%s cannot be dialled: %v", node.Address, err)
	}
	l := &link{network: n, address: node.Address, conn: conn, holders: 1}
	l.node.Store(bootstrap.UnknownID)
	l.usable, l.discard = context.WithCancel(context.Background())
	l.timer = time.AfterFunc(refreshFew, func() { n.tasks.start(l.tend) })
	n.links.open = append(n.links.open, l)
	return l, nil
}

// leadsTo reports whether the link, which may be nil, is one to the node.
func (l *link) leadsTo(node bootstrap.Node) bool {
	return l != nil && (l.address == node.Address || node.ID >= 0 && l.node.Load() == node.ID)
}

// hold adds a holder, who must call release.
func (l *link) hold() *link {
	l.links.mu.Lock()
	defer l.links.mu.Unlock()
	l.holders++
	return l
}

func (l *link) release() {
	l.links.mu.Lock()
	defer l.links.mu.Unlock()
	if l.holders--; l.holders > 0 {
		return
	}
	if l.usable.Err() != nil {
		l.timer.Reset(0)
	} else {
		l.timer.Reset(linger)
	}
}

// tend closes an unused link. Over a used one it keeps the list of nodes current, so that the
// Client outlives the nodes that it began with.
func (l *link) tend() {
	l.links.mu.Lock()
	unused, fresh := l.holders == 0, l.nodes.freshFor()
	if unused {
		l.discard()
		l.links.open = slices.DeleteFunc(l.links.open, func(other *link) bool { return other == l })
	} else {
		wait := max(fresh, refreshFew)
		l.timer.Reset(wait + rand.N(wait/4))
	}
	l.links.mu.Unlock()
	if unused {
		_ = l.conn.Close()
	} else if fresh <= 0 && l.usable.Err() == nil {
		_, _ = l.glance(l.tasks.ctx) // A failure discards the link, which its holders notice.
	}
}

func (p *pool) closeAll() {
	p.mu.Lock()
	open := p.open
	p.open = nil
	p.mu.Unlock()
	for _, l := range open {
		l.timer.Stop()
		_ = l.conn.Close()
	}
}

// glance asks the node who leads now.
func (l *link) glance(ctx context.Context) (*pb.GetLeaderResponse, error) {
	return l.ask(ctx, 0, time.Nanosecond)
}

// ask has the node hold the question until it knows a leader after the term, or the wait is over.
// NoQuorum means that the node lives and knows no leader. Any other failure of the node discards
// the link.
func (l *link) ask(ctx context.Context, afterTerm uint64, wait time.Duration) (*pb.GetLeaderResponse, error) {
	// The caller's deadline is kept from the node, whose answer to it would look like a failure.
	asking, cancel := context.WithTimeout(context.Background(), l.requestTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	answer, err := pb.NewClusterClient(l.conn).GetLeader(asking, &pb.GetLeaderRequest{AfterTerm: afterTerm, Wait: durationpb.New(wait)})
	if err == nil {
		err = l.nodes.accept(l.address, answer)
	}
	if err == nil {
		l.node.Store(answer.NodeId)
		return answer, nil
	}
	why := fault.From(err)
	if ctx.Err() == nil && !errors.Is(why, fault.NoQuorum) {
		l.discard()
	}
	return nil, why
}

func hintOf(answer *pb.GetLeaderResponse) *pb.LeaderHint {
	return &pb.LeaderHint{LeaderId: answer.LeaderId, Term: answer.Term, Address: answer.Address}
}
