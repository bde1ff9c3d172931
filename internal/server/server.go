// Package server puts one controller node together: the Raft server, the record, the leader's
// duties, and the gRPC and HTTP interfaces.
//
// Any node takes any call. A handler that needs the leader answers NOT_LEADER elsewhere, and the
// router then forwards the call. Unary gRPC, the Batch stream and HTTP all pass through that
// router, so each rule about a call exists once.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/quorum"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// drainTime is how long a stopping node lets calls in flight finish.
	drainTime = 200 * time.Millisecond
)

// A Server is a running node.
type Server struct {
	node         *node
	grpcListener net.Listener
	httpListener net.Listener

	stop     chan struct{}
	stopOnce sync.Once
	done     chan struct{}
	err      error
}

// An Option changes how a node starts.
type Option func(*quorum.Config)

// FoundAtOnce skips the moment in which a founder listens for an old cluster. It is safe only on a
// port that no node has used before.
func FoundAtOnce(plan *quorum.Config) { plan.FoundAtOnce = true }

// Start binds the node's ports, opens its data directory, and returns while founding or joining
// goes on.
func Start(settings config.Settings, log *slog.Logger, options ...Option) (_ *Server, err error) {
	s := &Server{stop: make(chan struct{}), done: make(chan struct{})}
	if s.grpcListener, err = listen("--listen", settings.Listen); err != nil {
		return nil, err
	}
	defer closeOnError(&err, s.grpcListener)
	if s.httpListener, err = listen("--http-listen", settings.HTTPListen); err != nil {
		return nil, err
	}
	defer closeOnError(&err, s.httpListener)
	settings.Advertise = cmp.Or(settings.Advertise, boundAddress(settings.Listen, s.grpcListener))
	if s.node, err = openNode(settings, log.With("node", settings.NodeID), options); err != nil {
		return nil, err
	}
	go func() {
		defer close(s.done)
		s.err = s.run()
	}()
	return s, nil
}

func listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s; free it, or choose another %s: %w", address, flag, err)
	}
	return listener, nil
}

// boundAddress is the listen address as it was written, with the port that was bound.
func boundAddress(address string, listener net.Listener) string {
	host, _, _ := net.SplitHostPort(address)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return net.JoinHostPort(host, port)
}

func closeOnError(err *error, c interface{ Close() error }) {
	if *err != nil {
		_ = c.Close() // The first error is the one to report.
	}
}

func (s *Server) run() error {
	n := s.node
	calls := newRouter(n)
	rpcServer := grpc.NewServer(append(n.door.serverOptions(),
		grpc.ForceServerCodecV2(rpc.Codec),
		grpc.UnaryInterceptor(calls.interceptUnary),
		grpc.StreamInterceptor(calls.guardStream),
		grpc.MaxRecvMsgSize(rpc.MaxRequestBytes+2*rpc.FrameBytes),
		grpc.StaticStreamWindowSize(rpc.WindowBytes),
		grpc.StaticConnWindowSize(2*rpc.WindowBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: time.Minute, MaxConnectionIdle: idleTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)...)
	routed := calls.registrar(rpcServer)
	pb.RegisterClusterServer(routed, &clusterService{node: n, router: calls})
	pb.RegisterMembersServer(routed, &memberService{node: n})
	pb.RegisterAdminServer(routed, &adminService{node: n})
	n.quorum.Register(routed)
	n.raft.Register(rpcServer)
	n.health.Register(routed)
	reflection.Register(rpcServer)
	web := newWebServer(n, calls, s.httpListener)

	tasks, ctx := errgroup.WithContext(n.ctx)
	tasks.Go(func() error {
		return unless(grpc.ErrServerStopped, rpcServer.Serve(n.door.gate.Listen(s.grpcListener)))
	})
	tasks.Go(func() error { return web.serve(ctx) })
	tasks.Go(func() error { return unless(context.Canceled, n.quorum.Run(ctx)) })
	tasks.Go(func() error { return n.followRole(ctx) })
	tasks.Go(func() error { return n.keepTime(ctx) })
	tasks.Go(func() error { return n.followTokens(ctx) })
	tasks.Go(func() error { return n.reloadCertificates(ctx) })
	tasks.Go(func() error { return n.sweepConnections(ctx) })
	tasks.Go(func() error { return n.notifySystemd(ctx) })
	n.log.Info("listening", "grpc", s.Addr(), "http", s.HTTPAddr(), "tls", n.door.certs != nil, "dir", n.settings.DataDir)

	var fatal error
	select {
	case <-s.stop:
	case <-ctx.Done():
	case <-n.raft.Done():
		fatal = n.raft.Err()
	}
	n.stopping.Store(true)
	closeErr := n.raft.Close() // Hands leadership over; calls that arrive meanwhile are told who has it.
	n.cancel()
	impatience := time.AfterFunc(drainTime, func() {
		n.door.gate.CloseAll() // Stop alone would wait for handshakes to time out.
		rpcServer.Stop()
	})
	rpcServer.GracefulStop()
	impatience.Stop()
	fatal = cmp.Or(fatal, tasks.Wait(), closeErr)
	calls.close()
	return cmp.Or(fatal, n.close())
}

func unless(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// Addr returns the address of the gRPC listener.
func (s *Server) Addr() string { return s.grpcListener.Addr().String() }

// HTTPAddr returns the address of the HTTP listener.
func (s *Server) HTTPAddr() string { return s.httpListener.Addr().String() }

// Ready is closed when the node is first caught up and in touch with a leader.
func (s *Server) Ready() <-chan struct{} { return s.node.ready }

// Done is closed when the node has stopped, by Close or by a fatal error.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err returns why the node stopped. It is nil while the node runs, and after a clean Close.
func (s *Server) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// Close hands leadership over, stops the node and returns Err.
func (s *Server) Close() error {
	s.stopOnce.Do(func() { close(s.stop) })
	<-s.done
	return s.err
}
