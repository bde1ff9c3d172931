package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// ksqlDB's messages carry no secret, so all of their senders share a well-known incarnation.
	// It cannot renew, alter or end a member that has one of its own.
	ksqlIncarnation = "ksqldb"
	ksqlGroup       = "ksqldb"
	// clockLabel shows what the sender's clock read when it registered. Nothing is decided by it.
	clockLabel = "sender-clock"
)

// ksqlDB serves ksqlDB's endpoints from the ordinary record. Like ksqlDB, it ignores fields that
// it does not know.
type ksqlDB struct {
	cluster  pb.ClusterClient
	members  pb.MembersClient
	interval time.Duration
}

func (k ksqlDB) heartbeat(w http.ResponseWriter, r *http.Request) error {
	var message struct {
		Host      host  `json:"hostInfo"`
		Timestamp int64 `json:"timestamp"`
	}
	if err := readMessage(r, &message, &message.Host, `{"hostInfo":"host:8088","timestamp":1700000000000}`); err != nil {
		return err
	}
	return acknowledge(w, k.beat(r.Context(), string(message.Host), message.Timestamp, nil))
}

func (k ksqlDB) lag(w http.ResponseWriter, r *http.Request) error {
	var message struct {
		Host host      `json:"ksqlHost"`
		Lags *hostLags `json:"hostStoreLags"`
	}
	const example = `{"ksqlHost":"host:8088","hostStoreLags":{"stateStoreLags":{},"updateTimeMs":1700000000000}}`
	if err := readMessage(r, &message, &message.Host, example); err != nil {
		return err
	}
	if message.Lags == nil {
		return fault.Invalid.Errorf("hostStoreLags is missing; send %s", example)
	}
	positions := message.Lags.positions()
	if err := membership.CheckPositions(positions); err != nil {
		return fault.From(err).Reason.Errorf("the report takes two positions for each partition, and cannot be kept: %v", err)
	}
	return acknowledge(w, k.beat(r.Context(), string(message.Host), message.Lags.UpdateTimeMs, positions))
}

func readMessage(r *http.Request, message any, sender *host, example string) error {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, message)
	}
	if err == nil && *sender == "" {
		err = errors.New("the host is missing")
	}
	if err != nil {
		return fault.Invalid.Errorf("the body is not valid: %v; send %s", err, example)
	}
	return nil
}

func acknowledge(w http.ResponseWriter, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, []byte(`{"isOk":true}`+"\n"))
	}
	return err
}

// beat renews a host's membership, or begins it. It first tries the epoch in this node's own copy
// of the record, which costs no round of the quorum.
func (k ksqlDB) beat(ctx context.Context, id string, clockMs int64, positions map[string]int64) error {
	err := k.renew(ctx, &pb.GetMemberRequest{Id: id, Stale: true}, positions)
	// For a member with its own incarnation, registering gives the refusal that names the holder.
	if !errors.Is(err, fault.NotFound) && !errors.Is(err, fault.StaleEpoch) && !errors.Is(err, fault.WrongIncarnation) {
		return err
	}
	registration := &pb.RegisterRequest{
		Id: id, Incarnation: ksqlIncarnation, Address: id, Group: ksqlGroup, HeartbeatInterval: durationpb.New(k.interval),
	}
	if clockMs != 0 {
		registration.Labels = map[string]string{clockLabel: time.UnixMilli(clockMs).UTC().Format(time.RFC3339Nano)}
	}
	_, err = k.members.Register(ctx, registration)
	// A conflict means that an earlier beat, with another clock reading, has registered the host.
	if errors.Is(err, fault.Conflict) || err == nil && positions != nil {
		return k.renew(ctx, &pb.GetMemberRequest{Id: id}, positions)
	}
	return err
}

func (k ksqlDB) renew(ctx context.Context, lookup *pb.GetMemberRequest, positions map[string]int64) error {
	m, err := k.cluster.GetMember(ctx, lookup)
	if err != nil {
		return err
	}
	if !membership.Live(m) {
		return fault.StaleEpoch.Errorf("host %q is %s; its next beat registers it again", m.Id, membership.StateName(m.State))
	}
	if overtaken(positions, m.Positions) {
		positions = nil
	}
	_, err = k.members.Heartbeat(ctx, &pb.HeartbeatRequest{Id: m.Id, Epoch: m.Epoch, Incarnation: ksqlIncarnation, Positions: positions})
	return err
}

// clusterStatus lists every member, however it joined, since they are all one cluster.
func (k ksqlDB) clusterStatus(w http.ResponseWriter, r *http.Request) error {
	type hostStatus struct {
		Alive        bool     `json:"hostAlive"`
		LastUpdateMs int64    `json:"lastStatusUpdateMs"`
		Queries      struct{} `json:"activeStandbyPerQuery"`
		Lags         hostLags `json:"hostStoreLags"`
	}
	hosts := map[string]*hostStatus{}
	if err := eachMember(r, k.cluster, func(m *pb.Member) {
		status := &hostStatus{Alive: m.State == pb.MemberState_MEMBER_STATE_ALIVE, LastUpdateMs: m.LastHeard.AsTime().UnixMilli(), Lags: noLags}
		if status.Alive {
			status.Lags = lagsOf(m.Positions)
		}
		hosts[m.Id] = status
	}); err != nil {
		return err
	}
	return writeValue(w, map[string]any{"clusterStatus": hosts})
}
