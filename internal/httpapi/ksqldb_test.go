package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/internal/fault"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestFirstBeatRegistersEitherFormOfHost(t *testing.T) {
	for hostInfo, id := range map[string]string{
		`"a:8088"`: "a:8088", `" a:8088 "`: "a:8088", `{"host":"a","port":8088}`: "a:8088",
		`"[::1]:8088"`: "[::1]:8088", `{"host":"::1","port":8088}`: "[::1]:8088", `{"host":"[::1]","port":8088}`: "[::1]:8088",
	} {
		conn := new(fakeConn)
		r := newRequest("POST /heartbeat", `{"hostInfo":`+hostInfo+`,"timestamp":1700000000000,"unknown":1}`)
		expect(t, serve(Config{Conn: conn, HeartbeatInterval: 100 * time.Millisecond}, r), 200, `{"isOk":true}`)
		got, _ := conn.request.(*pb.RegisterRequest)
		if got.GetId() != id || got.Address != id || got.HeartbeatInterval.AsDuration() != 100*time.Millisecond || got.Labels[clockLabel] != "2023-11-14T22:13:20Z" {
			t.Errorf("%s: sent %v", hostInfo, conn.request)
		}
	}
}

func TestBeatThatLosesTheRaceToRegisterRenewsInstead(t *testing.T) {
	conn := &fakeConn{answer: func(_ context.Context, request proto.Message) (proto.Message, error) {
		switch r := request.(type) {
		case *pb.GetMemberRequest:
			if r.Stale {
				return nil, fault.NotFound.Errorf("this node is behind")
			}
			return &pb.Member{Id: r.Id, Epoch: 7, State: pb.MemberState_MEMBER_STATE_ALIVE}, nil
		case *pb.RegisterRequest:
			return nil, fault.Conflict.Errorf("other labels")
		}
		return nil, nil
	}}
	expect(t, serve(Config{Conn: conn}, newRequest("POST /heartbeat", `{"hostInfo":"a:1","timestamp":2}`)), 200)
	if want := (&pb.HeartbeatRequest{Id: "a:1", Epoch: 7, Incarnation: ksqlIncarnation}); !proto.Equal(conn.request, want) {
		t.Errorf("sent %v last", conn.request)
	}
}

func TestBadKsqlDBMessagesAreNamedAndCallNothing(t *testing.T) {
	var partitions []string
	for i := range 512 {
		partitions = append(partitions, fmt.Sprintf(`"%d":{}`, i))
	}
	for _, c := range []struct {
		path, body string
		status     int
		message    string
	}{
		{"/heartbeat", ``, 400, `send {\"hostInfo\"`},
		{"/heartbeat", `{"timestamp":1}`, 400, "the host is missing"},
		{"/heartbeat", `{"hostInfo":"a"}`, 400, "is not host:port"},
		{"/heartbeat", `{"hostInfo":"::1:8088"}`, 400, "in brackets"},
		{"/heartbeat", `{"hostInfo":{"host":"a"}}`, 400, "needs a port"},
		{"/heartbeat", `{"hostInfo":8088}`, 400, "the host is neither"},
		{"/heartbeat", `{"hostInfo":"a:1","timestamp":"noon"}`, 400, "timestamp"},
		{"/lag", `{"ksqlHost":"a:1"}`, 400, "hostStoreLags is missing"},
		{"/lag", `{"ksqlHost":"a:1","hostStoreLags":{"stateStoreLags":{"s":{"lagByPartition":{` + strings.Join(partitions, ",") + `}}}}}`, 413, "1025 positions"},
	} {
		conn := new(fakeConn)
		expect(t, serve(Config{Conn: conn}, newRequest("POST "+c.path, c.body)), c.status, c.message)
		if conn.calls != 0 {
			t.Errorf("%s: called %s", c.body, conn.method)
		}
	}
}

func TestLagsSurviveAsPositions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.Int64Range(0, 5)
		partition := rapid.Custom(func(t *rapid.T) partitionLag {
			return partitionLag{offset.Draw(t, "current"), offset.Draw(t, "end"), offset.Draw(t, "lag")}
		})
		store := rapid.Custom(func(t *rapid.T) *storeLags {
			partitions := rapid.MapOfN(rapid.Int32Range(-1, 3), partition, 1, 3).Draw(t, "partitions")
			return &storeLags{Partitions: partitions, Size: len(partitions)}
		})
		names := rapid.SampledFrom([]string{"", "s", "s/0", "s/0/end", "app_Q1#totals", updateTimePosition})
		want := hostLags{Stores: rapid.MapOf(names, store).Draw(t, "stores"), UpdateTimeMs: rapid.Int64().Draw(t, "time")}
		if got := lagsOf(want.positions()); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v from %v", got, want.positions())
		}
	})
}

func TestLateReportIsIgnoredButAClockSetBackIsNot(t *testing.T) {
	const kept = 1_700_000_000_000
	for reported, want := range map[int64]bool{kept + 1: false, kept: false, kept - 1: true, kept - 60_000: true, kept - 3_600_000: false} {
		if got := overtaken(map[string]int64{updateTimePosition: reported}, map[string]int64{updateTimePosition: kept}); got != want {
			t.Errorf("a report %d ms older: overtaken is %v", kept-reported, got)
		}
	}
}

func FuzzKsqlDBMessages(f *testing.F) {
	f.Add(`{"hostInfo":{"host":"a","port":8088},"timestamp":1}`)
	f.Add(`{"ksqlHost":"[::1]:1","hostStoreLags":{"stateStoreLags":{"s":{"lagByPartition":{"0":{"offsetLag":2}}},"t":null}}}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, line := range []string{"POST /heartbeat", "POST /lag"} {
			conn := &fakeConn{answer: func(_ context.Context, request proto.Message) (proto.Message, error) {
				if _, lookup := request.(*pb.GetMemberRequest); lookup {
					return &pb.Member{State: pb.MemberState_MEMBER_STATE_ALIVE}, nil
				}
				return nil, nil
			}}
			w := serve(Config{Conn: conn}, newRequest(line, body))
			if w.Code >= http.StatusInternalServerError || (w.Code == http.StatusOK) != (conn.calls > 0) {
				t.Errorf("%s made %d calls and got %d %s", line, conn.calls, w.Code, w.Body)
			}
		}
	})
}
