package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/rollcall/rollcall/internal/auth"
	"github.com/rollcall/rollcall/internal/httpapi"
	"github.com/rollcall/rollcall/internal/overload"
)

type visitorKey struct{}

// secure returns the listener from which HTTP is served. It offers HTTP/1.1 alone, so that a
// connection has one request at a time.
func (d *door) secure(listener net.Listener) net.Listener {
	if d.certs == nil {
		return listener
	}
	return tls.NewListener(listener, d.serverTLS("http/1.1"))
}

// httpConnContext gives a connection its visitor, whose caller the first request fills in.
func httpConnContext(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, visitorKey{}, &visitor{conn: conn.(*overload.Conn)})
}

// admitHTTP decides on a request before its body is read.
func (n *node) admitHTTP(r *http.Request, pattern string) (httpapi.Pass, error) {
	who, p := r.Context().Value(visitorKey{}).(*visitor), policies[pattern]
	if who.caller == nil {
		if who.caller = auth.Trusted; r.TLS != nil {
			who.caller = n.door.certified(who.conn, *r.TLS)
		}
	}
	v := &visit{caller: who.caller, conn: who.conn, authorization: r.Header["Authorization"], vital: p.vital}
	p.vital = p.vital || pattern == rpcPattern // The RPC's own row decides.
	pool, err := n.enter(r.Context(), v, "the path "+r.URL.EscapedPath(), p)
	if err != nil {
		return httpapi.Pass{}, n.refuse(err)
	}
	ctx, stop := context.WithValue(r.Context(), visitKey{}, v), func() bool { return false }
	if ctx, v.end = context.WithCancel(ctx); pattern != rpcPattern { // A write that has begun is not cut off.
		stop = v.caller.OnRevoked(v.end)
	}
	return httpapi.Pass{Context: ctx, Queue: v.conn.Queue, Done: func() {
		stop()
		v.end()
		if v.conn.Settle(); pool != nil {
			pool.Give(1)
		}
	}}, nil
}
