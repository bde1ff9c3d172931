package httpapi_test

import (
	"bufio"
	"net/url"
	"strings"
	"testing"
)

func TestAMembersLifeOnEveryKindOfNode(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	for i, n := range nodes {
		id, role := "rack/1:50%"+string(rune('a'+i)), "shard/7:%"+string(rune('a'+i))
		member, rolePath := "/v1/members/"+url.PathEscape(id), "/v1/roles/"+url.PathEscape(role)
		me, other := n.register(id), nodes[(i+1)%len(nodes)]
		n.expect("GET /v1/leader", "", 200, `"leaderId":1`, nodes[0].Addr())
		n.expect("GET /v1/quorum", "", 200, `"failuresTolerated":0`)
		n.expect("GET /", "", 200, "<title>")
		n.expect("GET /debug/pprof/", "", 404)
		n.expect("POST "+member+"/heartbeat", me+"}", 200, `"heartbeatInterval":"15s"`)
		n.expect("POST "+member+"/items", me+`,"put":[{"key":"seg/1"}]}`, 200)
		token := n.expect("POST "+member+"/campaign", me+`,"role":"`+role+`"}`, 200).field("token")

		other.expect("GET "+member, "", 200, `"id":"`+id+`"`, `"state":"MEMBER_STATE_ALIVE"`, `"draining":false`, `"itemCount":1`)
		other.expect("GET /v1/items?prefix=seg/", "", 200, `{"key":"seg/1","value":"","memberId":"`+id+`"}`)
		other.expect("GET "+rolePath, "", 200, `"primary":"`+id+`"`)
		other.expect("GET "+rolePath+"/check-token?token="+token, "", 200, `"current":true`)
		other.expect("POST /v1/members", `{"id":"`+id+`","incarnation":"other"}`, 409, `"reason":"ID_IN_USE"`, `"leader":{"leaderId":1`, `"notApplied":true`, `"retryAfter"`)
		other.expect("POST /v1/admin/members/"+url.PathEscape(id)+"/drain", "", 200)
		other.expect("GET /v1/endpoints/store", "", 200, `"endpoints":[]`)

		n.expect("POST "+member+"/leave", me+"}", 200)
		n.expect("POST "+member+"/heartbeat", me+"}", 409, "STALE_EPOCH")
		other.expect("GET "+rolePath+"/check-token?token="+token, "", 200, `"current":false`)
		if status, a := n.call("GET /v1/status", "", "Rollcall-Cluster-Id", "another"); status != 409 || a.field("reason") != "WRONG_CLUSTER" {
			t.Errorf("for another cluster: %d %s", status, a)
		}
		if status, a := n.call("GET /v1/status", "", "Host", "site.example"); status != 403 {
			t.Errorf("for another host: %d %s", status, a)
		}
	}
}

func TestLongPollAndStreamGoOnFromACursor(t *testing.T) {
	t.Parallel()
	n := start(t, nil)
	n.register("a")
	cursor := n.expect("GET /v1/changes?group=store", "", 200, `"reset":true`, `"id":"a"`).field("cursor")
	n.expect("GET /v1/changes?wait=0s&cursor="+cursor, "", 200, `"reset":false`, `"changes":[]`)
	n.expect("GET /v1/changes?cursor=nonsense", "", 400, "cursor")

	response := n.open("GET /v1/changes?group=store", "", "Accept", "text/event-stream", "Last-Event-ID", cursor)
	defer response.Body.Close()
	n.expect("POST /v1/members", `{"id":"elsewhere","incarnation":"secret"}`, 200)
	n.register("b")
	polled := n.expect("GET /v1/changes?wait=30s&cursor="+cursor, "", 200, `"id":"b"`)
	var id, streamed string
	for lines := bufio.NewScanner(response.Body); !strings.Contains(streamed, `"id":"b"`); {
		if !lines.Scan() {
			t.Fatalf("the stream ended with %v after %s", lines.Err(), streamed)
		}
		if value, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
			id = value
		} else if page, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			if streamed += page; answer(page).field("cursor") != id {
				t.Fatalf("the event %s holds %s", id, page)
			}
		}
	}
	if both := streamed + string(polled); strings.Contains(both, `"id":"a"`) || strings.Contains(both, "elsewhere") {
		t.Errorf("got more than was asked for: %s", both)
	}
	// The stream is still open, and must not hold the node up.
	if err := n.Close(); err != nil {
		t.Error(err)
	}
}
