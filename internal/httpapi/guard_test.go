package httpapi

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestOnLoopbackOnlyLocalHostNamesAreServed(t *testing.T) {
	for host, status := range map[string]int{
		"127.0.0.1:7480": 200, "[::1]:7480": 200, "localhost": 200, "LocalHost.:7480": 200, "ctl.localhost:7480": 200,
		"site.example:7480": 403, "localhost.site.example": 403, "127.0.0.1.site.example": 403, "notlocalhost": 403,
	} {
		r := newRequest("GET /v1/members", "")
		r.Host = host
		expect(t, serve(Config{Conn: new(fakeConn), Loopback: true}, r), status)
		expect(t, serve(Config{Conn: new(fakeConn)}, r), 200)
	}
}

func TestPagesOfOtherSitesCanNeitherWriteNorRead(t *testing.T) {
	conn := new(fakeConn)
	c := Config{Conn: conn, Loopback: true}
	for _, line := range []string{"POST /v1/admin/members/a/evict", "DELETE /v1/admin/voters/1", "POST /heartbeat"} {
		expect(t, serve(c, newRequest(line, "", "Sec-Fetch-Site", "cross-site")), 403, "PERMISSION_DENIED")
		expect(t, serve(c, newRequest(line, "", "Origin", "http://127.0.0.1:3000")), 403, "another site")
	}
	if conn.calls != 0 {
		t.Errorf("called %s", conn.method)
	}
	expect(t, serve(c, newRequest("POST /v1/admin/members/a/evict", "", "Sec-Fetch-Site", "same-origin")), 200)
	header := serve(c, newRequest("GET /v1/members", "", "Origin", "http://site.example")).Header()
	if header.Get("Access-Control-Allow-Origin") != "" || header.Get("Cross-Origin-Resource-Policy") != "same-origin" || header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("got %v", header)
	}
}

func TestBodyLimit(t *testing.T) {
	c := Config{Conn: new(fakeConn)}
	largest := "{}" + strings.Repeat(" ", rpc.MaxRequestBytes-2)
	expect(t, serve(c, newRequest("POST /v1/members", largest)), 200)
	chunked := newRequest("POST /v1/members", largest+" ")
	chunked.ContentLength = -1
	expect(t, serve(c, chunked), 413, "TOO_LARGE", "4 MiB")
}

func TestProfilesAreServedOnlyIfAskedFor(t *testing.T) {
	expect(t, serve(Config{}, newRequest("GET /debug/pprof/goroutine?debug=1", "")), 404)
	expect(t, serve(Config{Pprof: true}, newRequest("GET /debug/pprof/goroutine?debug=1", "")), 200, "goroutine profile")
}

// dial sends the start of a request to a real server, over a connection in memory.
func dial(t *testing.T, conn *fakeConn, request string) net.Conn {
	listener := bufconn.Listen(4096)
	server := NewServer(Config{Conn: conn}, slog.New(slog.DiscardHandler))
	go func() { _ = server.Serve(listener) }()
	client, err := listener.Dial()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	fmt.Fprint(client, request)
	return client
}

func TestSlowClientsAreLetGo(t *testing.T) {
	for name, c := range map[string]struct {
		request, answer string
		within          time.Duration
	}{
		"in the header":       {"GET /v1/leader HTTP/1.1\r\nHost: a\r\n", "", headerTimeout},
		"in the body":         {"POST /v1/members HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{", "400 Bad Request", requestTimeout + lingerTime},
		"between requests":    {"GET /v1/leader HTTP/1.1\r\nHost: a\r\n\r\n", "200 OK", idleTimeout},
		"before a large body": {"POST /v1/members HTTP/1.1\r\nHost: a\r\nContent-Length: 4194305\r\n\r\n", "TOO_LARGE", lingerTime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := dial(t, new(fakeConn), c.request)
				_ = client.SetReadDeadline(time.Now().Add(c.within + time.Second))
				if answer, err := io.ReadAll(client); err != nil || !strings.Contains(string(answer), c.answer) {
					t.Errorf("got %q, %v", answer, err)
				}
			})
		})
	}
}

func TestClientThatSendsAllBeforeItReadsLearnsOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := dial(t, new(fakeConn), "POST /v1/members HTTP/1.1\r\nHost: a\r\nContent-Length: 5000000\r\n\r\n")
		if _, err := client.Write(make([]byte, 5_000_000)); err != nil {
			t.Fatal(err)
		}
		if answer, err := io.ReadAll(client); err != nil || !strings.Contains(string(answer), "TOO_LARGE") {
			t.Errorf("got %q, %v", answer, err)
		}
	})
}

func TestStreamEndsWhenItsReaderStopsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := dial(t, answering(&pb.FetchResponse{Cursor: "c"}, nil), "GET /v1/changes HTTP/1.1\r\nHost: a\r\nAccept: text/event-stream\r\n\r\n")
		time.Sleep(writeTimeout + time.Second)
		if n, _ := io.CopyN(io.Discard, client, 1<<20); n > 16<<10 {
			t.Errorf("the stream went on for %d bytes", n)
		}
	})
}

func TestLongestPollIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := dial(t, &fakeConn{answer: func(ctx context.Context, _ proto.Message) (proto.Message, error) {
			time.Sleep(5 * time.Minute)
			return &pb.FetchResponse{Cursor: "later"}, ctx.Err()
		}}, "GET /v1/changes?wait=5m HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
		if answer, err := io.ReadAll(client); err != nil || !strings.Contains(string(answer), http.StatusText(http.StatusOK)) || !strings.Contains(string(answer), `"later"`) {
			t.Errorf("got %q, %v", answer, err)
		}
	})
}
