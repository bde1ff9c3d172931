package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/fault"
	gateway "github.com/rollcall/rollcall/internal/httpapi/gateway/rollcall/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

type requestKey struct{}

// newGateway serves the routes of proto/rollcall/v1/http.yaml.
func newGateway(conn grpc.ClientConnInterface) http.Handler {
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, new(codec)),
		// Paths are split first and unescaped afterwards, so %2F is a slash within an id.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		// The fallback would take curl's default content type for a form.
		runtime.WithDisablePathLengthFallback(),
		runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithWriteContentLength(),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			writeError(w, err)
		}),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, status int) {
			if status == http.StatusMethodNotAllowed {
				writeWrongMethod(w, r)
				return
			}
			writeError(w, fault.NotFound.Errorf("there is no path %s; /openapi.json lists them, and a slash within an id or name is written %%2F", r.URL.EscapedPath()))
		}),
	)
	ctx, conn := context.Background(), strictConn{conn}
	if err := errors.Join(
		gateway.RegisterClusterHandlerClient(ctx, mux, pb.NewClusterClient(conn)),
		gateway.RegisterMembersHandlerClient(ctx, mux, pb.NewMembersClient(conn)),
		gateway.RegisterAdminHandlerClient(ctx, mux, pb.NewAdminClient(conn)),
	); err != nil {
		panic(err) // The generated code never fails.
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Cache-Control"] = noStore
		if r.URL.RawQuery != "" {
			r = r.WithContext(context.WithValue(r.Context(), requestKey{}, r))
		}
		mux.ServeHTTP(w, r)
	})
}

// A strictConn refuses the query parameters that the gateway has silently ignored. This is the
// first place at which both the HTTP request and the type of its message are known.
type strictConn struct{ grpc.ClientConnInterface }

func (c strictConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	if r, hasQuery := ctx.Value(requestKey{}).(*http.Request); hasQuery {
		if _, err := checkQuery(r, request.(proto.Message)); err != nil {
			return err
		}
	}
	// The gateway's outgoing metadata must not travel on if the call is forwarded.
	return c.ClientConnInterface.Invoke(metadata.NewOutgoingContext(ctx, nil), method, request, reply)
}
