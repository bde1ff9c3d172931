package client

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// maxAddressesPerName bounds what one bootstrap name stands for.
	maxAddressesPerName = 64

	// A Client in use asks for the list of nodes this often: soon while one failure could take
	// away all the voters that it knows, and otherwise seldom.
	refreshFew  = 500 * time.Millisecond
	refreshMany = 20 * time.Second
)

// A directory is what a Client knows of its cluster: its id, and where its nodes are.
type directory struct {
	servers    []bootstrap.Node
	votersOnly bool

	mu      sync.Mutex
	cluster string
	learned []*pb.Node
	// heardAt is when the cluster last named its nodes; zero if it never has.
	heardAt time.Time
	// resolved holds, for each bootstrap server whose name has several addresses, those addresses.
	resolved [][]string
}

func (d *directory) clusterID() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.cluster
}

// met reports whether a node of the right cluster has ever answered.
func (d *directory) met() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.heardAt.IsZero()
}

// accept pins the cluster id of an answer, or refuses another one, and learns the nodes.
func (d *directory) accept(address string, answer *pb.GetLeaderResponse) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cluster != "" && answer.ClusterId != d.cluster {
		return fault.WrongCluster.Errorf("%s belongs to cluster %s, not to %s; check the addresses", address, answer.ClusterId, d.cluster)
	}
	d.cluster, d.heardAt = answer.ClusterId, time.Now()
	if len(answer.Nodes) > 0 {
		d.learned = slices.Clone(answer.Nodes)
	}
	return nil
}

func (d *directory) add(nodes []*pb.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, node := range nodes {
		if node.GetAddress() != "" && node.Id >= 0 {
			d.learned = append(slices.DeleteFunc(d.learned, func(n *pb.Node) bool { return n.Id == node.Id }), node)
		}
	}
}

// freshFor returns how much longer the list of nodes is good.
func (d *directory) freshFor() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	voters := 0
	for _, node := range d.learned {
		if node.Voter {
			voters++
		}
	}
	if voters < 3 {
		return refreshFew - time.Since(d.heardAt)
	}
	return refreshMany - time.Since(d.heardAt)
}

// candidates lists each address once, in order of preference: the quest's favourite, the learned
// nodes, the bootstrap servers, and last the node that the quest avoids.
func (d *directory) candidates(q quest) [][]bootstrap.Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	const favourite, learned, listed, avoided = 0, 1, 2, 3
	lists, seen := make([][]bootstrap.Node, avoided+1), map[string]bool{"": true}
	add := func(rank int, node bootstrap.Node) {
		switch {
		case seen[node.Address]:
			return
		case q.avoid.leadsTo(node):
			rank = avoided
		case q.prefer.leadsTo(node):
			rank = favourite
		}
		seen[node.Address] = true
		lists[rank] = append(lists[rank], node)
	}
	for _, node := range d.learned {
		if node.Voter || !d.votersOnly {
			add(learned, bootstrap.Node{ID: node.Id, Address: node.Address})
		}
	}
	for _, server := range d.servers {
		add(listed, server)
	}
	for i, addresses := range d.resolved {
		for j, address := range addresses {
			add(listed, bootstrap.Node{ID: -2 - int32(len(d.servers)+i*maxAddressesPerName+j), Address: address})
		}
	}
	return lists
}

// nameOf returns the bootstrap server that an address was resolved from, or else the address.
// It is what the node's certificate must name.
func (d *directory) nameOf(node bootstrap.Node) string {
	if beyond := int(-2-node.ID) - len(d.servers); beyond >= 0 {
		return d.servers[beyond/maxAddressesPerName].Address
	}
	return node.Address
}

// resolve looks up the name of a bootstrap server, so that each of its addresses can be tried by
// itself. Dialling the name gets no further than the first address that accepts a connection.
func (d *directory) resolve(ctx context.Context, server bootstrap.Node, lookup lookupFunc) {
	i := slices.Index(d.servers, server)
	host, port, _ := net.SplitHostPort(server.Address)
	if _, err := netip.ParseAddr(host); i < 0 || err == nil {
		return
	}
	hosts, err := lookup(ctx, host)
	if err != nil {
		return // Dialling the name reports it.
	}
	var addresses []string
	for _, host := range hosts[:min(len(hosts), maxAddressesPerName)] {
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	if slices.Sort(addresses); len(addresses) == 1 {
		addresses = nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resolved[i] = addresses
}

// headers puts the pinned cluster id and the access token on every call.
type headers struct {
	nodes *directory
	token string
}

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	metadata := map[string]string{}
	if id := h.nodes.clusterID(); id != "" {
		metadata[rpc.ClusterIDHeader] = id
	}
	if h.token != "" {
		metadata["authorization"] = "Bearer " + h.token
	}
	return metadata, nil
}

func (h headers) RequireTransportSecurity() bool { return h.token != "" }
