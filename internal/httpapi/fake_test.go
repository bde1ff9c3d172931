package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fakeConn notes its latest call, and answers as it is told to or with an empty message.
type fakeConn struct {
	answer func(ctx context.Context, request proto.Message) (proto.Message, error)

	calls   int
	method  string
	request proto.Message
}

func (c *fakeConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	c.calls, c.method, c.request = c.calls+1, method, request.(proto.Message)
	if c.answer == nil {
		return nil
	}
	response, err := c.answer(ctx, c.request)
	if response != nil {
		proto.Merge(reply.(proto.Message), response)
	}
	return err
}

func (c *fakeConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

func answering(response proto.Message, err error) *fakeConn {
	return &fakeConn{answer: func(context.Context, proto.Message) (proto.Message, error) { return response, err }}
}

// newRequest makes "METHOD /path" as curl would send it, with further headers in pairs.
func newRequest(line, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	var reader io.Reader
	if body != "" {
		reader = strings.NewReader(body)
		headers = append(headers, "Content-Type", "application/x-www-form-urlencoded")
	}
	r := httptest.NewRequest(method, path, reader)
	r.Host = "127.0.0.1:7480"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func serve(c Config, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	New(c).ServeHTTP(w, r)
	return w
}

func expect(t *testing.T, w *httptest.ResponseRecorder, status int, parts ...string) {
	t.Helper()
	if w.Code != status {
		t.Errorf("got %d %s, want %d", w.Code, w.Body, status)
	}
	for _, part := range parts {
		if !strings.Contains(w.Body.String(), part) {
			t.Errorf("got %s, want %s in it", w.Body, part)
		}
	}
}
