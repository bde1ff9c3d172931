package server

import (
	"context"
	"net"
	"net/http"

	"github.com/rollcall/rollcall/internal/dashboard"
	"github.com/rollcall/rollcall/internal/httpapi"
)

// A webServer is the node's HTTP side.
type webServer struct {
	server   *http.Server
	listener net.Listener
}

func newWebServer(n *node, calls *router, listener net.Listener) *webServer {
	mounts := n.health.Handlers()
	mounts["GET /metrics"] = n.metrics.Handler()
	mounts["/"] = dashboard.Handler()
	server := httpapi.NewServer(httpapi.Config{
		Conn: calls, Mounts: mounts, Admit: n.admitHTTP,
		// Under TLS a browser itself refuses a name that was pointed here.
		Loopback:          n.door.certs == nil && listener.Addr().(*net.TCPAddr).IP.IsLoopback(),
		HeartbeatInterval: n.settings.HeartbeatInterval, Pprof: n.settings.Pprof, Backup: calls.backup,
	}, n.log)
	server.ConnContext = httpConnContext
	return &webServer{listener: n.door.secure(n.door.gate.Listen(listener)), server: server}
}

// serve runs until ctx ends.
func (w *webServer) serve(ctx context.Context) error {
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		drain, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		if w.server.Shutdown(drain) != nil {
			_ = w.server.Close() // The listener is closed already.
		}
	})
	if err := unless(http.ErrServerClosed, w.server.Serve(w.listener)); err != nil {
		return err
	}
	<-stopped
	return nil
}
