package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
)

// A client must take each writeChunkBytes of an answer within writeTimeout.
const (
	writeChunkBytes = 256 << 10
	writeTimeout    = 30 * time.Second
)

// lingerTime is how long the rest of a refused request is read and dropped.
const lingerTime = time.Second

// Values of headers that are shared by all answers, and never modified.
var noSniff, sameOrigin, noStore = []string{"nosniff"}, []string{"same-origin"}, []string{"no-store"}

var clusterIDHeader = http.CanonicalHeaderKey(rpc.ClusterIDHeader)

// A guard does what is common to all paths. It keeps other sites' pages out, bounds the request
// and the time that a client may take over the answer, and passes on the cluster id that it expects.
type guard struct {
	next     *http.ServeMux
	pass     func(*http.Request, string) (Pass, error)
	loopback bool
	origins  http.CrossOriginProtection
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header["X-Content-Type-Options"], header["Cross-Origin-Resource-Policy"] = noSniff, sameOrigin
	handler, pattern := g.next.Handler(r)
	var pass Pass
	err := g.admit(r)
	if err == nil {
		pass, err = g.pass(r, pattern)
	}
	if err == nil {
		defer pass.Done()
		err = readBody(w, r)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	r.URL.RawQuery = withoutBlanks(r.URL.RawQuery)
	ctx := pass.Context
	if wanted := r.Header[clusterIDHeader]; wanted != nil {
		ctx = metadata.NewIncomingContext(ctx, metadata.MD{rpc.ClusterIDHeader: wanted})
	}
	handler.ServeHTTP(&pacedWriter{w, pass.Queue}, r.WithContext(ctx))
}

// refuse answers at once, and then takes the rest of the body for a moment: a client that reads
// only when it has sent everything would otherwise see a broken connection, and not the answer.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	// Without this, net/http would wait for more of the body before it answers.
	w.Header().Set("Connection", "close")
	writeError(w, err)
	control := http.NewResponseController(w)
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.Copy(io.Discard, r.Body) // However it ends, the connection is closed next.
	}
}

func (g *guard) admit(r *http.Request) error {
	if g.loopback && !localHost(r.Host) {
		return fault.Denied.Errorf("this node listens on loopback, and the request is for the host %q; "+
			"use localhost or an IP address, and have a proxy set the Host header to one", r.Host)
	}
	if g.origins.Check(r) != nil {
		return fault.Denied.Errorf("a page of another site may not change anything here; call the API from a server")
	}
	return nil
}

// localHost reports whether a Host header is one that no outside DNS server can point here.
func localHost(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// readBody replaces the request's body with a copy in memory.
func readBody(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength == 0 {
		return nil
	}
	if r.ContentLength > rpc.MaxRequestBytes {
		return errBodyTooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rpc.MaxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return errBodyTooLarge
	} else if err != nil {
		return fault.Invalid.Errorf("the body could not be read: %v", err)
	}
	r.Body = io.NopCloser(bytes.NewReader(bytes.TrimPrefix(body, []byte("\uFEFF"))))
	return nil
}

var errBodyTooLarge = fault.TooLarge.Errorf("the body is over the limit of %d MiB; split it into several requests", rpc.MaxRequestBytes>>20)

// A pacedWriter counts its deadline from each write, so that waiting for news costs nothing and
// a client that has stopped reading is let go. It is used by pointer, since runtime/trace compares writers.
type pacedWriter struct {
	http.ResponseWriter
	queue func(bytes int)
}

func (w *pacedWriter) Write(p []byte) (written int, err error) {
	w.queue(len(p))
	defer w.queue(-len(p))
	for chunk := range slices.Chunk(p, writeChunkBytes) {
		// It fails only on a closed connection, which the write reports.
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
		n, err := w.ResponseWriter.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
