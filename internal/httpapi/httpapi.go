// Package httpapi is a node's HTTP side: the RPCs as JSON under /v1, the feed as server-sent
// events, ksqlDB's endpoints, probes, metrics and the dashboard.
//
// It holds no state and decides nothing. Every call goes through the node's gRPC services, so
// validation, forwarding and authorisation are the same for both protocols.
package httpapi

import (
	"context"
	_ "embed"
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"google.golang.org/grpc"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

//go:embed openapi.swagger.json
var openAPI []byte

// Config is what New needs. Only Conn is required.
type Config struct {
	// Conn serves the unary RPCs. The messages that it returns are never modified.
	Conn grpc.ClientConnInterface
	// Loopback says that the listener is on loopback, where requests for other hosts are refused.
	Loopback bool
	// HeartbeatInterval is the interval at which ksqlDB's servers are expected to beat.
	HeartbeatInterval time.Duration
	// Backup, if set, writes a backup file for the caller that ctx names.
	Backup func(ctx context.Context, w io.Writer) error
	// Pprof serves Go's profiles under /debug/pprof/.
	Pprof bool
	// Mounts are further handlers, by http.ServeMux pattern. The same guards apply to them.
	Mounts map[string]http.Handler
	// Admit decides on each request, by the pattern that it matches, before its body is read.
	Admit func(r *http.Request, pattern string) (Pass, error)
}

// A Pass lets a request in.
type Pass struct {
	// Context replaces the request's.
	Context context.Context
	// Queue is told of bytes that begin to wait for the client, and with a negative count when they end.
	Queue func(bytes int)
	// Done is called when the request has been answered.
	Done func()
}

func admitAll(r *http.Request, _ string) (Pass, error) {
	return Pass{Context: r.Context(), Queue: func(int) {}, Done: func() {}}, nil
}

// New returns the handler of all paths.
func New(c Config) http.Handler {
	cluster := pb.NewClusterClient(c.Conn)
	ksql := ksqlDB{cluster: cluster, members: pb.NewMembersClient(c.Conn), interval: c.HeartbeatInterval}
	rpcs := newGateway(c.Conn)

	mux := http.NewServeMux()
	mux.Handle("/v1/", rpcs)
	mux.Handle("GET /v1/changes", changes{cluster: cluster, longPoll: rpcs})
	mux.Handle("/v1/prometheus/targets", only(http.MethodGet, targets{cluster}.serve))
	mux.Handle("/heartbeat", only(http.MethodPost, ksql.heartbeat))
	mux.Handle("/lag", only(http.MethodPost, ksql.lag))
	mux.Handle("/clusterStatus", only(http.MethodGet, ksql.clusterStatus))
	mux.Handle("/openapi.json", only(http.MethodGet, func(w http.ResponseWriter, _ *http.Request) error {
		writeJSON(w, http.StatusOK, openAPI)
		return nil
	}))
	if c.Backup != nil {
		mux.Handle("/v1/admin/backup", only(http.MethodGet, download(c.Backup).serve))
	}
	if c.Pprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	for pattern, handler := range c.Mounts {
		mux.Handle(pattern, handler)
	}
	if c.Admit == nil {
		c.Admit = admitAll
	}
	return &guard{next: mux, loopback: c.Loopback, pass: c.Admit}
}

// How long a client may dawdle. None of these limits the time that an answer is held back.
const (
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 256 << 10
)

// NewServer returns a server for New's handler, which lets go of slow clients and does not cut
// long polls or streams.
func NewServer(c Config, logger *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           New(c),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
}

// only serves one method, and answers with the error that serve returns.
func only(method string, serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
			w.Header().Set("Allow", method)
			writeWrongMethod(w, r)
		} else if err := serve(w, r); err != nil {
			writeError(w, err)
		}
	})
}
