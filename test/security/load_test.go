//go:build linux

package security

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/harness"
)

// A fleet is members that must come through a load alive, under one leader.
type fleet struct {
	*secured
	leader *harness.Node
	term   uint64
	// writer is a member in whose name the load is made.
	writer *pb.AnnounceRequest
	web    identity
}

func newFleet(t testing.TB, clients, membersEach int, options harness.Options) *fleet {
	ctx, s := begin(t), secure(t, options)
	f := &fleet{secured: s, leader: s.Leader(), web: identity{files: s.pki.issue(t, "web", "--group", "web")}}
	var joins errgroup.Group
	for i := range clients {
		c := s.client(f.web)
		for j := range membersEach {
			joins.Go(func() error {
				_, err := c.Join(ctx, client.Member{ID: fmt.Sprint("web-", i, "-", j), Group: "web"})
				return err
			})
		}
	}
	harness.Must(t, joins.Wait())
	writer := must(pb.NewMembersClient(f.leader.Conn()).Register(ctx, &pb.RegisterRequest{Id: "writer", Group: "web", Incarnation: "w", SessionTimeout: minute}))(t)
	f.writer = &pb.AnnounceRequest{Id: "writer", Epoch: writer.Epoch, Incarnation: "w"}
	f.term = must(f.leader.Cluster().GetStatus(ctx, &pb.GetStatusRequest{}))(t).Term
	return f
}

// write returns the writer's request to put one item.
func (f *fleet) write(key, value string) *pb.AnnounceRequest {
	request := proto.CloneOf(f.writer)
	request.Put = []*pb.Item{{Key: key, Value: value}}
	return request
}

func (f *fleet) checkUnharmed(t testing.TB) {
	t.Helper()
	status := must(f.client(f.admin).Status(begin(t)))(t)
	if status.Term != f.term {
		t.Errorf("the term went from %d to %d", f.term, status.Term)
	}
	for _, e := range f.events(t) {
		if e.Kind == pb.EventKind_EVENT_KIND_DEAD && e.MemberId != f.writer.Id {
			t.Fatalf("a living member died: %v", e)
		}
	}
}

type tally struct{ offered, served, refused atomic.Int64 }

// flood sends the call to the leader on several Batch streams until ctx ends, and heeds no refusal.
// It keeps to a rate a second, or with none to what a stream has had answered.
func (f *fleet) flood(ctx context.Context, t testing.TB, streams, callsPerFrame int, rate float64, method string, request func(int) proto.Message) *tally {
	// Two frames take turns, so that every write changes something.
	var frames [2]pb.BatchRequest
	for turn := range frames {
		frame := &pb.BatchRequest{}
		for i := range callsPerFrame {
			frame.Calls = append(frame.Calls, &pb.Call{Method: method, Request: must(proto.Marshal(request(turn*callsPerFrame + i)))(t)})
		}
		frames[turn].ProtoReflect().SetUnknown(must(proto.Marshal(frame))(t))
	}
	var running sync.WaitGroup
	counts, began := &tally{}, time.Now()
	for range streams {
		stream, answered := must(pb.NewClusterClient(f.web.dial(t, f.leader)).Batch(ctx))(t), make(chan struct{}, 1)
		running.Go(func() {
			for sent := 0; stream.Send(&frames[sent%2]) == nil; sent++ {
				counts.offered.Add(int64(callsPerFrame))
				var due <-chan time.Time
				if rate > 0 {
					due = time.After(time.Until(began.Add(time.Duration(float64((sent+1)*callsPerFrame*streams) / rate * float64(time.Second)))))
				}
				select {
				case <-due:
				case <-answered:
				case <-ctx.Done():
				}
			}
		})
		running.Go(func() {
			replies := 0
			for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
				for _, reply := range response.Replies {
					if len(reply.Error) == 0 {
						counts.served.Add(1)
					} else {
						counts.refused.Add(1)
					}
					if replies++; rate == 0 && replies%callsPerFrame == 0 {
						answered <- struct{}{}
					}
				}
			}
		})
	}
	running.Wait()
	return counts
}

// A crowd is connections that are idle or slow in every way that a client can be.
type crowd struct {
	node   *harness.Node
	config *tls.Config
	// unfinishedBytes is how much of a large request is sent.
	unfinishedBytes int
}

func (c crowd) gather(t testing.TB, count int) {
	ways := []func() (net.Conn, error){
		func() (net.Conn, error) { return net.Dial("tcp", c.node.Listen) },
		func() (net.Conn, error) { return net.Dial("tcp", c.node.HTTP) },
		func() (net.Conn, error) { return c.http("GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n") },
		func() (net.Conn, error) { return c.http("GET /v1/status HTTP/1.1\r\nHost: localh") },
		func() (net.Conn, error) {
			return c.http("POST /v1/members HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n\r\n" + strings.Repeat(" ", c.unfinishedBytes))
		},
		func() (net.Conn, error) { return c.grpc(pb.Cluster_GetRevision_FullMethodName, 0, 0) },
		func() (net.Conn, error) {
			return c.grpc(pb.Members_Announce_FullMethodName, 4_000_000, c.unfinishedBytes)
		},
		// These two never read their answers.
		func() (net.Conn, error) { return c.grpc(pb.Cluster_Fetch_FullMethodName, 0, 0) },
		func() (net.Conn, error) { return c.grpc(pb.Cluster_ListItems_FullMethodName, 0, 0) },
	}
	var dials errgroup.Group
	dials.SetLimit(8) // More would push each other out of the 32 places that the smallest node has for new connections.
	conns := make([]net.Conn, count)
	for i := range conns {
		dials.Go(func() (err error) {
			for range 10 { // The node may drop a connection before it is set up.
				if conns[i], err = ways[i%len(ways)](); err == nil {
					return nil
				}
			}
			return err
		})
	}
	harness.Must(t, dials.Wait())
	t.Cleanup(func() {
		for _, conn := range conns {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			conn.Close()
		}
	})
}

func (c crowd) send(address, protocol string, text []byte) (net.Conn, error) {
	config := c.config.Clone()
	config.NextProtos, config.CurvePreferences = []string{protocol}, []tls.CurveID{tls.X25519}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: harness.Patience}, "tcp", address, config)
	if err != nil {
		return nil, err
	}
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write(text) // The node need not take all of it.
	return conn, nil
}

func (c crowd) http(text string) (net.Conn, error) {
	return c.send(c.node.HTTP, "http/1.1", []byte(text))
}

// grpc begins a call whose request has so many bytes, and sends some of them.
func (c crowd) grpc(method string, bytesInAll, bytesSent int) (net.Conn, error) {
	var headers bytes.Buffer
	encoder := hpack.NewEncoder(&headers)
	for _, field := range [][2]string{{":method", "POST"}, {":scheme", "https"}, {":path", method}, {":authority", "localhost"}, {"content-type", "application/grpc"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}) // Here and below, a buffer takes everything.
	}
	wire := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(wire, nil)
	_ = framer.WriteSettings()
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: headers.Bytes(), EndHeaders: true})
	_ = framer.WriteData(1, bytesInAll == 0, binary.BigEndian.AppendUint32([]byte{0}, uint32(bytesInAll)))
	for part := make([]byte, 16<<10); bytesSent > 0; bytesSent -= len(part) {
		_ = framer.WriteData(1, false, part)
	}
	return c.send(c.node.Listen, "h2", wire.Bytes())
}
