package httpapi_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/inprocess"
	"github.com/rollcall/rollcall/internal/server"
)

const patience = inprocess.Patience

// A node is a real one, in this process.
type node struct {
	*inprocess.Node
	t      testing.TB
	client *http.Client
}

// launch starts a node whose timeouts a busy machine does not reach.
func launch(t testing.TB, configure func(*config.Settings)) *node {
	t.Helper()
	n := &node{inprocess.New(t, 1), t, &http.Client{Transport: new(http.Transport), Timeout: patience}}
	n.LeaderTimeout, n.DiskTimeout, n.RequestTimeout = 2*time.Second, patience, 10*time.Second
	n.SessionTimeout, n.HeartbeatInterval, n.HealthcheckInterval = time.Minute, 15*time.Second, 10*time.Millisecond
	if configure != nil {
		configure(&n.Settings)
	}
	if err := n.Start(server.FoundAtOnce); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		n.client.CloseIdleConnections()
		if err := n.Close(); err != nil {
			t.Errorf("node %d ended with %v", n.NodeID, err)
		}
	})
	return n
}

func start(t testing.TB, configure func(*config.Settings)) *node {
	t.Helper()
	n := launch(t, configure)
	n.AwaitReady()
	return n
}

// startCluster returns a leader, a follower and an observer.
func startCluster(t testing.TB) []*node {
	t.Helper()
	nodes := []*node{start(t, nil)}
	for id := int32(2); id <= 3; id++ {
		nodes = append(nodes, start(t, func(s *config.Settings) { s.NodeID, s.BootstrapServers, s.Voter = id, nodes[0].Addr(), id == 2 }))
	}
	nodes[1].await("GET /metrics", 200, "rollcall_is_voter 1")
	return nodes
}

// open sends "METHOD /path", with headers in pairs.
func (n *node) open(line, body string, headers ...string) *http.Response {
	n.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(n.t.Context(), method, "http://"+n.HTTPAddr()+path, strings.NewReader(body))
	if err != nil {
		n.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := n.client.Do(request)
	if err != nil {
		n.t.Fatal(err)
	}
	return response
}

// An answer is a body, which is usually JSON.
type answer string

// field returns a top-level field as text.
func (a answer) field(name string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(a), &fields) // What is not JSON has no fields.
	return fmt.Sprint(fields[name])
}

func (n *node) call(line, body string, headers ...string) (int, answer) {
	n.t.Helper()
	response := n.open(line, body, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		n.t.Fatal(err)
	}
	return response.StatusCode, answer(text)
}

func (a answer) has(parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(string(a), part) {
			return false
		}
	}
	return true
}

func (n *node) expect(line, body string, status int, parts ...string) answer {
	n.t.Helper()
	got, a := n.call(line, body)
	if got != status || !a.has(parts) {
		n.t.Fatalf("%s: got %d %s, want %d with %q", line, got, a, status, parts)
	}
	return a
}

func (n *node) await(line string, status int, parts ...string) answer {
	n.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if got, a := n.call(line, ""); got == status && a.has(parts) {
			return a
		}
	}
	return n.expect(line, "", status, parts...)
}

// register returns the start of the bodies that the member sends.
func (n *node) register(id string) string {
	n.t.Helper()
	registered := n.expect("POST /v1/members", fmt.Sprintf(`{"id":%q,"incarnation":"secret","group":"store","address":"store:9000"}`, id), 200)
	return `{"incarnation":"secret","epoch":` + registered.field("epoch")
}
