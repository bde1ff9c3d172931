package server

import (
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// lastWords is how long calls forwarded to a leader may go on once it has been replaced. One that
// handed over answers them at once; a frozen one must not hold their callers up.
const lastWords = 20 * time.Millisecond

// peers holds the connections on which this node forwards calls to other nodes.
type peers struct {
	options []grpc.DialOption

	mu      sync.Mutex
	byAddr  map[string]*peer
	leader  *pb.LeaderHint
	closed  bool
	closing sync.WaitGroup
}

type peer struct {
	*rpc.Pipe
	conn *grpc.ClientConn
}

func newPeers(options []grpc.DialOption) *peers {
	return &peers{options: options, byAddr: map[string]*peer{}}
}

func (p *peers) get(address string) (grpc.ClientConnInterface, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, fault.Unreachable.Errorf("the node is stopping")
	}
	if p.byAddr[address] == nil {
		conn, err := rpc.Dial(address, p.options...)
		if err != nil {
			return nil, fault.Unreachable.Errorf("cannot dial %s: %v", address, err)
		}
		p.byAddr[address] = &peer{rpc.NewPipe(conn, nil), conn}
	}
	return p.byAddr[address], nil
}

// leaderIs drops all other connections when the leader has changed.
func (p *peers) leaderIs(leader *pb.LeaderHint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if leader.Address != p.leader.GetAddress() {
		p.dropAllBut(leader.Address, lastWords)
	}
	p.leader = leader
}

func (p *peers) dropAllBut(kept string, after time.Duration) {
	for address, old := range p.byAddr {
		if address != kept {
			delete(p.byAddr, address)
			p.closing.Go(func() {
				time.Sleep(after)
				old.Close()
				_ = old.conn.Close() // It fails only if it is closed already.
			})
		}
	}
}

func (p *peers) close() {
	p.mu.Lock()
	p.closed = true
	p.dropAllBut("", 0)
	p.mu.Unlock()
	p.closing.Wait()
}
