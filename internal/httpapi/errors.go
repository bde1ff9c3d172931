package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// statuses holds the reasons for which HTTP has a better word than their gRPC code would give.
var statuses = map[fault.Reason]int{
	fault.TooLarge:      http.StatusRequestEntityTooLarge,
	fault.PageExpired:   http.StatusGone,
	fault.Full:          http.StatusInsufficientStorage,
	fault.Conflict:      http.StatusConflict,
	fault.StaleEpoch:    http.StatusConflict,
	fault.StaleSequence: http.StatusConflict,
	fault.StaleToken:    http.StatusConflict,
	fault.Evicted:       http.StatusConflict,
	fault.WrongCluster:  http.StatusConflict,
}

func writeError(w http.ResponseWriter, err error) {
	e := fault.From(err)
	if e.RetryAfter > 0 || e.Passing() {
		seconds := max(1, (e.RetryAfter+time.Second-1)/time.Second)
		w.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
	}
	if e.Reason == fault.Unauthenticated {
		w.Header().Set("WWW-Authenticate", `Bearer realm="rollcall"`)
	}
	writeJSON(w, cmp.Or(statuses[e.Reason], runtime.HTTPStatusFromCode(e.GRPCStatus().Code())), errorBody(e))
}

func writeWrongMethod(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, http.StatusMethodNotAllowed, errorBody(fault.Invalid.Errorf(
		"%s does not take %s; /openapi.json lists the paths and their methods", r.URL.EscapedPath(), r.Method)))
}

func errorBody(e *fault.Error) []byte {
	body := &pb.HttpError{
		Reason: string(e.Reason), Message: strings.ToValidUTF8(e.Message, "\uFFFD"), Leader: e.Leader, NotApplied: e.NotApplied(),
	}
	if e.RetryAfter > 0 {
		body.RetryAfter = durationpb.New(e.RetryAfter)
	}
	// Only text that is not UTF-8 could fail.
	encoded, _ := encode(body)
	return encoded
}
