package rollcalltest

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/inprocess"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Host stands for one machine of the system under test, whose network the test controls.
type Host struct {
	cluster *Cluster

	mu sync.Mutex
	// cut holds the addresses that cannot be reached.
	cut   map[string]bool
	wires map[*wire]struct{}
	// mended is closed, and replaced, by Reconnect.
	mended chan struct{}
}

// Host returns a new Host that reaches every node.
func (c *Cluster) Host() *Host {
	h := &Host{cluster: c, cut: map[string]bool{}, wires: map[*wire]struct{}{}, mended: make(chan struct{})}
	c.t.Cleanup(h.Reconnect)
	return h
}

// Option puts a client on the Host, for code that calls client.New itself.
func (h *Host) Option() client.Option {
	return client.WithDialOptions(grpc.WithContextDialer(h.dial))
}

// Client returns a new client on the Host, which is closed when the test ends. Closing it earlier
// looks to the cluster like a crash of its members.
func (h *Host) Client(options ...client.Option) *client.Client {
	t := h.cluster.t
	t.Helper()
	c, err := client.New(h.cluster.Addr(), append([]client.Option{h.Option()}, options...)...)
	if err != nil {
		t.Fatalf("rollcalltest: %v", err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// CutOff stops all traffic between the Host and the nodes with these ids, or all nodes. As in a
// real partition, neither side is told, and what was sent arrives after Reconnect.
func (h *Host) CutOff(ids ...int32) {
	h.cluster.t.Helper()
	nodes := h.cluster.choose(ids)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, n := range nodes {
		h.cut[n.Listen] = true
	}
	for w := range h.wires {
		if h.cut[w.address] {
			w.suspend()
		}
	}
}

// Silence stops the traffic on the connections that are open now, and lets new ones through, as a
// firewall does that has lost its state.
func (h *Host) Silence() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for w := range h.wires {
		w.suspend()
	}
}

// Reconnect undoes CutOff and Silence.
func (h *Host) Reconnect() {
	h.mu.Lock()
	clear(h.cut)
	close(h.mended)
	h.mended = make(chan struct{})
	wires := slices.Collect(maps.Keys(h.wires))
	h.mu.Unlock()
	for _, w := range wires {
		w.resume()
	}
}

// Connections returns the address of each connection that the Host has open, in order.
func (h *Host) Connections() (addresses []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for w := range h.wires {
		if !w.isClosed() {
			addresses = append(addresses, w.address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// Expire cuts the Host off until the cluster has declared its member dead, which takes the member's
// session timeout, and then reconnects it. The member then registers anew, as it would in earnest.
func (h *Host) Expire(id string) {
	t := h.cluster.t
	t.Helper()
	h.CutOff()
	defer h.Reconnect()
	ctx, cancel := context.WithTimeout(context.Background(), 2*inprocess.Patience)
	defer cancel()
	for reads := pb.NewClusterClient(h.cluster.operator.Conn()); ; time.Sleep(5 * time.Millisecond) {
		member, err := reads.GetMember(ctx, &pb.GetMemberRequest{Id: id})
		if err != nil {
			t.Fatalf("rollcalltest: member %q did not expire; is its client on this Host? %v", id, err)
		}
		if !membership.Live(member) {
			return
		}
	}
}

func (h *Host) dial(ctx context.Context, address string) (net.Conn, error) {
	for {
		h.mu.Lock()
		cut, mended := h.cut[address], h.mended
		h.mu.Unlock()
		if !cut {
			break
		}
		select {
		case <-mended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: conn, address: address, closed: make(chan struct{})}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.wires, func(w *wire, _ struct{}) bool { return w.isGone() })
	if h.wires[w] = struct{}{}; h.cut[address] {
		w.suspend()
	}
	return w, nil
}
