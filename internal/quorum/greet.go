package quorum

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/bootstrap"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	"github.com/rollcall/rollcall/voters"
)

// maxAddressesOfName bounds how many addresses of one bootstrap name are greeted.
const maxAddressesOfName = 16

// service answers peers.
type service struct {
	peerv1.UnimplementedQuorumServer
	m *Manager
}

func (s service) Greet(_ context.Context, request *peerv1.GreetRequest) (*peerv1.GreetResponse, error) {
	m, from := s.m, decodeIdentity(request.From)
	if request.Expected != nil {
		m.noteCall(decodePeer(request.Expected).ID, from.Address)
	}
	response := &peerv1.GreetResponse{Identity: m.identity()}
	if response.Identity.ClusterId == "" {
		newcomer := m.newcomer()
		response.FoundingList, response.Listening = newcomer.List(), newcomer.Listening
		return response, nil
	}
	if from.ClusterID == response.Identity.ClusterId && from.Address != m.book.address(from.ID) {
		m.book.hint(from.Address)
	}
	view := m.View()
	response.Founders = convert(m.memory.get().Founders, func(id voters.ID) *peerv1.QuorumPeer { return encodePeer(voters.Peer{ID: id}) })
	response.Voters, response.HasLeader = convert(view.voters, encodePeer), view.Leader != nil
	return response, nil
}

func (s service) CheckIn(ctx context.Context, request *peerv1.CheckInRequest) (*peerv1.CheckInResponse, error) {
	steward, err := s.m.stewardOf(s.m.node.Leadership())
	if err != nil || !s.m.node.Status().InTouch {
		return nil, fault.NotLeader.Errorf("node %d is not the leader", s.m.self.Node)
	}
	return steward.checkIn(ctx, request)
}

func (m *Manager) identity() *peerv1.QuorumIdentity {
	dir := m.cfg.Dir.Identity()
	return &peerv1.QuorumIdentity{Peer: encodePeer(m.self), ClusterId: dir.ClusterID, HistoryId: dir.HistoryID, HistoryRank: m.memory.get().HistoryRank}
}

// greet asks who is at an address. It connects anew, so that the name is resolved anew and the
// answer says something of the address as it is now.
func (m *Manager) greet(ctx context.Context, address string, options ...grpc.DialOption) (bootstrap.Greeting, error) {
	conn, err := rpc.Dial(address, slices.Concat(m.cfg.DialOptions, options)...)
	if err != nil {
		return bootstrap.Greeting{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, m.cfg.RequestTimeout)
	defer cancel()
	request := &peerv1.GreetRequest{From: m.identity()}
	if view := m.View(); !view.Observer {
		if i := slices.IndexFunc(view.voters, func(p voters.Peer) bool { return p.Address == address }); i >= 0 {
			request.Expected = encodePeer(view.voters[i])
		}
	}
	response, err := peerv1.NewQuorumClient(conn).Greet(ctx, request)
	if err != nil {
		return bootstrap.Greeting{}, errors.New(cause(err))
	}
	return decodeGreeting(response), nil
}

// cause cuts gRPC's account of a failed call down to a few words that stay the same between tries.
func cause(err error) string {
	e := fault.From(err)
	switch {
	case e.Reason == fault.Timeout || e.Reason == fault.Canceled:
		return "no answer in time"
	case strings.Contains(e.Message, ": lookup "):
		return "its name does not resolve"
	}
	parts := strings.Split(e.Message, ": ")
	return strings.Trim(parts[len(parts)-1], `"\`)
}

// probe checks that a server answers at the address that it advertises.
func (m *Manager) probe(ctx context.Context, peer voters.Peer) error {
	switch g, err := m.greet(ctx, peer.Address); {
	case err != nil:
		return fmt.Errorf("node %d cannot be reached at its advertised address %s (%w)", peer.Node, peer.Address, err)
	case g.ID != peer.ID:
		return fmt.Errorf("node %d advertises %s, where another node answers (id %d, directory %s)", peer.Node, peer.Address, g.Node, g.Directory)
	}
	return nil
}

// ask greets a target, and probes the address that it advertises if that is another.
func (m *Manager) ask(ctx context.Context, target bootstrap.Node, options ...grpc.DialOption) bootstrap.Answer {
	g, err := m.greet(ctx, target.Address, options...)
	if err != nil {
		return bootstrap.Answer{Asked: target, Failure: err.Error()}
	}
	if g.Address != target.Address && m.probe(ctx, g.Peer) != nil {
		if g.ClusterID == "" {
			return bootstrap.Answer{Asked: target, Failure: fmt.Sprintf("it advertises %s, and does not answer there; correct its --advertise", g.Address)}
		}
		g.Address = target.Address
	}
	return bootstrap.Answer{Asked: target, Greeting: g}
}

// askAll greets the targets at once, and yields the answers as they come.
func (m *Manager) askAll(ctx context.Context, targets []bootstrap.Node) iter.Seq[bootstrap.Answer] {
	return func(yield func(bootstrap.Answer) bool) {
		ctx, cancel := context.WithCancel(ctx)
		answers := make(chan bootstrap.Answer)
		var asking sync.WaitGroup
		for _, target := range targets {
			asking.Go(func() { answers <- m.ask(ctx, target) })
			if target.ID < bootstrap.UnknownID {
				asking.Go(func() { m.askEachAddress(ctx, target, answers) })
			}
		}
		go func() {
			asking.Wait()
			close(answers)
		}()
		for answer := range answers {
			if !yield(answer) {
				break
			}
		}
		cancel()
		for range answers {
		}
	}
}

// askEachAddress greets all the addresses of a bootstrap name that has several. Dialling the name
// reaches only the first that listens, which may be this very node.
func (m *Manager) askEachAddress(ctx context.Context, target bootstrap.Node, answers chan<- bootstrap.Answer) {
	host, port, _ := net.SplitHostPort(target.Address)
	lookup, cancel := context.WithTimeout(ctx, m.cfg.RequestTimeout)
	defer cancel()
	ips, _ := m.cfg.LookupHost(lookup, host)
	if len(ips) < 2 {
		return
	}
	var asking sync.WaitGroup
	for _, ip := range ips[:min(len(ips), maxAddressesOfName)] {
		asking.Go(func() {
			answer := m.ask(ctx, bootstrap.Node{ID: target.ID, Address: net.JoinHostPort(ip, port)}, grpc.WithAuthority(target.Address))
			if answer.Failure == "" {
				answers <- answer
			}
		})
	}
	asking.Wait()
}

// backoff returns the pause after one that lasted last.
func (m *Manager) backoff(last, limit time.Duration) time.Duration {
	return min(max(last*3/2, m.cfg.RetryBackoff), max(limit, m.cfg.RetryBackoff))
}
