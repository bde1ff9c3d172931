package server

import (
	"context"
	"crypto/tls"
	"net"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/certs"
	"github.com/rollcall/rollcall/internal/overload"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	handshakeTimeout = 10 * time.Second
	// bodyTimeout is how long the request of a call may take to arrive.
	bodyTimeout = time.Minute
	// idleTimeout is how long a connection stays open with no call on it.
	idleTimeout    = 5 * time.Minute
	maxHeaderBytes = 16 << 10
	// plainReadBytes is the read buffer without TLS, which a connection has only while it is read.
	plainReadBytes = 32 << 10
	// prefixBytes go before each gRPC message.
	prefixBytes = 5
)

func (d *door) serverOptions() []grpc.ServerOption {
	readBytes := plainReadBytes
	if d.certs != nil {
		readBytes = certs.ReadBufferBytes
	}
	return []grpc.ServerOption{grpc.Creds(greeter{insecure.NewCredentials(), d}), grpc.InTapHandle(d.beginVisit),
		grpc.ConnectionTimeout(handshakeTimeout), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.ReadBufferSize(readBytes)}
}

// A greeter makes the handshake of each gRPC connection.
type greeter struct {
	credentials.TransportCredentials
	door *door
}

// A visitor is who is at the other end of a connection, before any token is looked at.
type visitor struct {
	caller *auth.Caller
	conn   *overload.Conn
}

func (*visitor) AuthType() string { return auth.Scheme }

func (g greeter) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := raw.(*overload.Conn)
	if g.door.certs == nil {
		return conn.Frames(conn), &visitor{auth.Trusted, conn}, nil
	}
	secure := tls.Server(conn, g.door.serverTLS("h2"))
	if err := secure.Handshake(); err != nil {
		return nil, nil, err
	}
	caller := g.door.certified(conn, secure.ConnectionState())
	if caller.Level == auth.Node {
		conn.Admit(true)
	}
	return conn.Frames(secure), &visitor{caller, conn}, nil
}

// beginVisit runs on the connection's reader. The context that it returns becomes the stream's own,
// so that ending it also frees a handler that is blocked in Recv or Send.
func (d *door) beginVisit(ctx context.Context, info *tap.Info) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	who := from.AuthInfo.(*visitor)
	v := &visit{caller: who.caller, conn: who.conn, authorization: info.Header["authorization"], peer: who.caller.Level == auth.Node}
	if agent := info.Header["user-agent"]; d.certs == nil {
		v.peer = len(agent) > 0 && strings.HasPrefix(agent[0], nodeAgent)
	}
	ctx, v.end = context.WithCancel(ctx) // It ends with the stream at the latest.
	return context.WithValue(ctx, visitKey{}, v), nil
}

func wireBytes(message any) int { return prefixBytes + rpc.Size(message) }

// receive reads the one request of a call, and returns its size.
func (v *visit) receive(read func(any) error, request any) (int, error) {
	defer time.AfterFunc(bodyTimeout, v.end).Stop()
	if err := read(request); err != nil {
		return 0, err
	}
	bytes := wireBytes(request)
	v.conn.Used(bytes)
	return bytes, nil
}

// guarded returns a service whose unary methods check the caller before they read the request.
func (r *router) guarded(desc *grpc.ServiceDesc) *grpc.ServiceDesc {
	guarded := *desc
	guarded.Methods = nil
	for _, m := range desc.Methods {
		m.Handler = r.guardUnary(m.MethodName, policies["/"+desc.ServiceName+"/"+m.MethodName], m.Handler)
		guarded.Methods = append(guarded.Methods, m)
	}
	return &guarded
}

func (r *router) guardUnary(name string, p policy, handler grpc.MethodHandler) grpc.MethodHandler {
	n := r.node
	return func(service any, ctx context.Context, read func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // The signature is gRPC's.
		v := visitOf(ctx)
		pool, err := n.enter(ctx, v, name, p)
		if p.needs == auth.Anyone {
			if pool = &n.door.strangers; !pool.Take(1, false) {
				err = errBusyStrangers
			}
		}
		if err != nil {
			return nil, n.refuse(err)
		}
		if pool != nil {
			defer pool.Give(1)
		}
		if p.held {
			defer v.caller.OnRevoked(v.end)()
		}
		response, err := handler(service, ctx, func(request any) error {
			_, err := v.receive(read, request)
			return err
		}, intercept)
		if err == nil {
			v.conn.Queue(wireBytes(response))
		}
		return response, err
	}
}

// guardStream runs a stream if its caller may have it, and for as long as they may.
func (r *router) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	n, ctx, name, p := r.node, stream.Context(), path.Base(info.FullMethod), policies[info.FullMethod]
	v := visitOf(ctx)
	pool, err := n.enter(ctx, v, name, p)
	if err != nil {
		return n.refuse(err)
	}
	if pool != nil {
		defer pool.Give(1)
	}
	if v.peer && p.needs != auth.Admin {
		return r.interceptStream(service, stream, info, handler)
	}
	defer v.caller.OnRevoked(v.end)()
	guarded := &guardedStream{ServerStream: stream, ctx: ctx, node: n, visit: v, oneRequest: !info.IsClientStream}
	if p.needs == auth.Admin {
		guarded.ctx = v.withActor(ctx)
	}
	err = r.interceptStream(service, guarded, info, handler)
	v.conn.Used(int(guarded.lastBytes.Swap(0)))
	if p.needs == auth.Admin {
		n.audit(guarded.ctx, name, err)
	}
	if guarded.oneRequest && v.caller.Revoked() { // On the others, a refusal would say that no write was applied.
		return auth.ErrBadToken
	}
	return err
}

// A guardedStream accounts for the bytes of its messages, and checks each beat.
type guardedStream struct {
	grpc.ServerStream
	ctx        context.Context
	node       *node
	visit      *visit
	oneRequest bool
	// lastBytes is the size of the latest request, which is held until the next is asked for. The
	// goroutine that receives may outlast the handler.
	lastBytes atomic.Int64
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(request any) error {
	if s.oneRequest {
		bytes, err := s.visit.receive(s.ServerStream.RecvMsg, request)
		if bytes > maxHeldBytes {
			return errHeldTooLarge
		}
		return err
	}
	s.visit.conn.Used(int(s.lastBytes.Swap(0)))
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	s.lastBytes.Store(int64(wireBytes(request)))
	if session, ok := request.(*pb.SessionRequest); ok {
		return s.node.checkSession(s.ctx, s.visit.caller, session)
	}
	return nil
}

func (s *guardedStream) SendMsg(response any) error {
	bytes := wireBytes(response)
	s.visit.conn.Queue(bytes)
	err := s.ServerStream.SendMsg(response)
	if err != nil {
		s.visit.conn.Queue(-bytes)
	}
	return err
}
