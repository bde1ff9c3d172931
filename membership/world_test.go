package membership

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/canonical"
)

const (
	ms      = time.Millisecond
	alive   = pb.MemberState_MEMBER_STATE_ALIVE
	suspect = pb.MemberState_MEMBER_STATE_SUSPECT
	dead    = pb.MemberState_MEMBER_STATE_DEAD
)

var defaults = DetectorConfig{Interval: 200 * ms, MaxRate: 10_000, Missed: 3, Received: 2, Retention: 10 * time.Minute}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// A world is one leader with its machine, on a fake clock.
type world struct {
	t       failer
	config  DetectorConfig
	machine *Machine
	// also, if set, gets every command too.
	also     *Machine
	detector *Detector
	referee  Referee
	term     uint64
	now      time.Duration
	// wallJump is added to the wall clock.
	wallJump time.Duration
	capacity *storepb.Capacity
	changes  []*pb.Change
	// beating lists the members that beat every 200 ms while time passes.
	beating   []string
	positions map[string]map[string]int64
}

func newWorld(t failer) *world {
	w := &world{t: t, config: defaults, machine: NewMachine(), positions: map[string]map[string]int64{}}
	w.elect()
	return w
}

func (w *world) wall() time.Time { return time.Unix(1_700_000_000, 0).Add(w.now + w.wallJump) }

func (w *world) elect() {
	w.term++
	w.detector, w.referee = NewDetector(w.config, w.now), Referee{}
	for standing := range w.machine.Standings(w.now) {
		w.detector.Inherit(standing)
	}
}

// apply sends the command through its encoding, as the log does.
func (w *world) apply(c *storepb.Command) Result {
	w.t.Helper()
	c.Time, c.Capacity = w.wall().UnixNano(), w.capacity
	result, changes, err := w.machine.Apply(w.term, w.now, recode(c))
	if err != nil {
		w.t.Fatalf("applying %v: %v", c, err)
	}
	if w.also != nil {
		_, _, _ = w.also.Apply(w.term, 0, recode(c))
	}
	for _, change := range changes {
		w.changes = append(w.changes, proto.CloneOf(change))
		for _, gone := range change.RemovedMembers {
			w.detector.Forget(gone.Id)
		}
		for _, m := range change.Members {
			w.detector.Observe(w.now, w.machine.Standing(m, w.now))
		}
	}
	return result
}

func recode[M proto.Message](m M) M {
	encoded, err := proto.Marshal(m)
	fresh := m.ProtoReflect().New().Interface().(M)
	if err := errors.Join(err, proto.Unmarshal(encoded, fresh)); err != nil {
		panic(err)
	}
	return fresh
}

func secretOf(incarnation string) []byte {
	secret := SecretOf(incarnation)
	return secret[:]
}

func registration(id, group, incarnation string, timeout time.Duration) *storepb.Command {
	return &storepb.Command{Secret: secretOf(incarnation), Op: &storepb.Command_Register{Register: &storepb.Registration{Request: &pb.RegisterRequest{
		Id: id, Group: group, Address: id + ":1", SessionTimeout: durationpb.New(timeout), HeartbeatInterval: durationpb.New(min(200*ms, timeout/4))}}}}
}

// join registers members, whose incarnations are their ids, and keeps them beating.
func (w *world) join(ids ...string) {
	w.t.Helper()
	for _, id := range ids {
		w.ok(w.apply(registration(id, "g", id, 5*time.Second)))
		w.beating = append(w.beating, id)
	}
}

func (w *world) silence(id string) {
	w.beating = slices.DeleteFunc(w.beating, func(x string) bool { return x == id })
}

func (w *world) member(id string) *pb.Member { return w.machine.State().Member(id) }
func (w *world) role(name string) *pb.Role   { return w.machine.State().Role(name) }
func (w *world) epoch(id string) uint64      { return w.member(id).GetEpoch() }

func (w *world) beat(id string) *fault.Error {
	_, err := w.detector.Beat(w.now, Beat{ID: id, Epoch: w.epoch(id), Secret: SecretOf(id), Stream: 1, Positions: w.positions[id]})
	return err
}

func (w *world) commit() {
	for w.detector.Decided() {
		verdicts := w.detector.Take(w.now, w.wall())
		w.apply(&storepb.Command{Op: &storepb.Command_Verdicts{Verdicts: &storepb.Verdicts{Term: w.term, Verdicts: verdicts}}})
		w.detector.Committed(verdicts)
	}
	if judgements := w.referee.Judge(w.now, w.machine, w.detector); len(judgements) > 0 {
		w.apply(&storepb.Command{Op: &storepb.Command_Judgements{Judgements: &storepb.Judgements{Judgements: judgements}}})
	}
}

func (w *world) digest() *pb.HeartbeatDigest {
	digest := w.detector.Digest(w.now, w.wall())
	if digest != nil {
		w.apply(&storepb.Command{Op: &storepb.Command_Digest{Digest: digest}})
	}
	return digest
}

// pass lets time go by under a working leader.
func (w *world) pass(d time.Duration) {
	for end := w.now + d; w.now < end; {
		if w.now += 10 * ms; w.now%(200*ms) == 0 {
			for _, id := range w.beating {
				_ = w.beat(id)
			}
		}
		w.detector.Tick(w.now)
		w.detector.Judge()
		w.commit()
	}
}

func (w *world) as(id string, c *storepb.Command) Result {
	w.t.Helper()
	c.Secret = secretOf(id)
	return w.apply(c)
}

func (w *world) announce(id string, r *pb.AnnounceRequest) Result {
	r.Id, r.Epoch = id, w.epoch(id)
	return w.as(id, &storepb.Command{Op: &storepb.Command_Announce{Announce: r}})
}

func (w *world) campaign(id string, r *pb.CampaignRequest) Result {
	r.Id, r.Epoch = id, w.epoch(id)
	return w.as(id, &storepb.Command{Op: &storepb.Command_Campaign{Campaign: r}})
}

func (w *world) resign(id string, r *pb.ResignRequest) Result {
	r.Id, r.Epoch = id, w.epoch(id)
	return w.as(id, &storepb.Command{Positions: w.positions[id], Op: &storepb.Command_Resign{Resign: r}})
}

func (w *world) setData(id, role string, token uint64, data string) Result {
	return w.as(id, &storepb.Command{Op: &storepb.Command_SetRoleData{SetRoleData: &pb.SetRoleDataRequest{Id: id, Epoch: w.epoch(id), Role: role, Token: token, Data: data}}})
}

func (w *world) setReady(id string, ready bool) Result {
	return w.as(id, &storepb.Command{Op: &storepb.Command_SetReady{SetReady: &pb.SetReadyRequest{Id: id, Epoch: w.epoch(id), Ready: &ready}}})
}

func (w *world) leave(id string, sequence uint64) Result {
	w.silence(id)
	return w.as(id, &storepb.Command{Op: &storepb.Command_Leave{Leave: &pb.LeaveRequest{Id: id, Epoch: w.epoch(id), Sequence: sequence}}})
}

func (w *world) drain(id string, undrain bool) Result {
	return w.apply(&storepb.Command{Op: &storepb.Command_DrainMember{DrainMember: &pb.DrainMemberRequest{Id: id, Undrain: undrain}}})
}

func (w *world) evict(id string, epoch uint64) Result {
	return w.apply(&storepb.Command{Op: &storepb.Command_Evict{Evict: &pb.EvictMemberRequest{Id: id, Epoch: epoch}}})
}

func (w *world) handover(r *pb.HandoverRoleRequest) Result {
	return w.apply(&storepb.Command{Op: &storepb.Command_Handover{Handover: r}})
}

func (w *world) ok(r Result) Result {
	w.t.Helper()
	if r.Err != nil {
		w.t.Fatalf("refused: %v", r.Err)
	}
	return r
}

// refused runs a command that must be refused for the reason, and must change nothing.
func (w *world) refused(reason fault.Reason, command func() Result) *fault.Error {
	w.t.Helper()
	before := dump(w.machine.State(), Filter{Kinds: NodeKinds})
	err := command().Err
	if err == nil || err.Reason != reason {
		w.t.Fatalf("got %#v, want %s", err, reason)
	}
	if !bytes.Equal(before, dump(w.machine.State(), Filter{Kinds: NodeKinds})) {
		w.t.Fatalf("a command that was refused with %q changed the state", err)
	}
	return err
}

func (w *world) is(id string, want pb.MemberState) {
	w.t.Helper()
	if m := w.member(id); m.GetState() != want {
		w.t.Fatalf("at %v %s is %v (%s), want %v", w.now, id, m.GetState(), m.GetReason(), want)
	}
}

func (w *world) primary(role, want string) {
	w.t.Helper()
	if r := w.role(role); r.GetPrimary() != want {
		w.t.Fatalf("at %v the primary of %s is %q (%s), want %q", w.now, role, r.GetPrimary(), r.GetReason(), want)
	}
}

func (w *world) snapshot() []byte {
	out, err := canonical.Snapshot(w.machine.Snapshot())
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return out
}

func dump(s *State, f Filter) (out []byte) {
	for chunk := range s.Chunks(f) {
		out, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(out, chunk)
	}
	return out
}

func put(keys ...string) (items []*pb.Item) {
	for _, key := range keys {
		items = append(items, &pb.Item{Key: key})
	}
	return items
}

func (s *State) rolesHeld(id string) int {
	record, _ := s.members.Get(id)
	return record.rolesHeld
}
