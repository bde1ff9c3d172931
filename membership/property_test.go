package membership

import (
	"bytes"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/canonical"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line overrides it.
	os.Exit(m.Run())
}

// act draws one thing that members, operators or time may do, valid or not.
func act(t *rapid.T, w *world) {
	pick := func(what string, from ...string) string { return rapid.SampledFrom(from).Draw(t, what) }
	flip := func(what string) bool { return rapid.Bool().Draw(t, what) }
	id, role := pick("id", "a", "b", "c", "d"), pick("role", "x/1", "x/2", "y/1")
	keys := rapid.SliceOfN(rapid.SampledFrom([]string{"x/1", "x/2", "y/1", "y/2"}), 0, 3)
	switch pick("action", "join", "join", "announce", "announce", "campaign", "campaign", "resign", "data", "ready", "drain", "evict", "leave", "handover", "pass", "silence", "position", "admin") {
	case "join":
		if w.apply(registration(id, pick("group", "g", "h"), id, time.Second)).Err == nil {
			w.beating = append(w.beating, id)
		}
	case "announce":
		r := &pb.AnnounceRequest{Sequence: rapid.Uint64Range(0, 3).Draw(t, "sequence"), Put: put(keys.Draw(t, "put")...), Drop: keys.Draw(t, "drop")}
		for _, it := range r.Put {
			it.Value = pick("value", "", "v")
		}
		if flip("digest") {
			r.Digest = Digest(w.machine.State().ItemsOf(id, "", ""))
		}
		w.announce(id, r)
	case "campaign":
		w.campaign(id, &pb.CampaignRequest{Role: role, Priority: rapid.Int32Range(0, 1).Draw(t, "priority"), Position: map[string]string{"y/1": "p"}[role]})
	case "resign":
		w.resign(id, &pb.ResignRequest{Role: role, StayCandidate: flip("stay")})
	case "data":
		w.setData(w.role(role).GetPrimary(), role, w.role(role).GetToken(), pick("data", "", "d", "e"))
	case "ready":
		w.setReady(id, flip("ready"))
	case "drain":
		w.drain(id, flip("undrain"))
	case "evict":
		w.evict(id, w.epoch(id))
	case "leave":
		w.leave(id, 0)
	case "handover":
		w.handover(&pb.HandoverRoleRequest{Role: role, To: pick("to", "", id), Force: flip("force")})
	case "pass":
		w.pass(time.Duration(rapid.IntRange(1, 120).Draw(t, "ticks")) * 10 * ms)
		w.digest()
	case "silence":
		w.silence(id)
	case "position":
		w.positions[id] = map[string]int64{"p": rapid.Int64Range(0, 2).Draw(t, "p")}
	case "admin":
		if flip("remove") {
			w.apply(&storepb.Command{Op: &storepb.Command_RemoveRole{RemoveRole: &pb.RemoveRoleRequest{Role: role}}})
		} else {
			w.apply(&storepb.Command{Op: &storepb.Command_OverwriteRoleData{OverwriteRoleData: &pb.OverwriteRoleDataRequest{Role: role, Data: "admin"}}})
		}
	}
}

func busyWorld(t *rapid.T) *world {
	w := newWorld(t)
	w.config.Retention = time.Second
	w.elect()
	return w
}

func TestFollowerUnderAnyFilterEqualsTheMachine(t *testing.T) {
	filters := []Filter{
		{Kinds: AllKinds},
		{Kinds: AllKinds, Groups: []string{"g"}},
		{Kinds: AllKinds, Groups: []string{"g", "h"}, Prefix: "x/"},
		{Kinds: KindRoles, Candidate: "a"},
		{Kinds: KindRoles, Groups: []string{"h"}},
		{Kinds: KindRoles, Groups: []string{"old0"}},
		{Kinds: AllKinds, Groups: []string{"g", "none", "old0", "old1"}},
		{Kinds: KindRoles, Groups: []string{"old0"}, Candidate: "a"},
	}
	rapid.Check(t, func(t *rapid.T) {
		w := busyWorld(t)
		w.crowd("x/1", maxRoleGroups-1) // Its second group has the old ones pruned.
		w.crowd("y/1", maxRoleGroups)
		followers := make([]*State, len(filters))
		for step := range 80 {
			act(t, w)
			state := w.machine.State()
			for i, f := range filters {
				if step%30 == 0 { // A reset.
					followers[i] = NewState()
					for chunk := range state.Chunks(f) {
						followers[i].Apply(recode(chunk))
					}
					continue
				}
				for _, c := range w.changes {
					if c.Revision > followers[i].Revision() {
						if chosen := f.Select(c); chosen != nil {
							followers[i].Apply(recode(chosen))
						}
					}
				}
				followers[i].Advance(state.Revision())
				if !bytes.Equal(dump(followers[i], Filter{Kinds: f.Kinds}), dump(state, f)) {
					t.Fatalf("under %+v the follower has\n%v\nand the machine\n%v", f, slices.Collect(followers[i].Chunks(Filter{Kinds: f.Kinds})), slices.Collect(state.Chunks(f)))
				}
			}
			if followers[0].Bytes() != state.Bytes() {
				t.Fatalf("the follower counts %d bytes, and the machine %d", followers[0].Bytes(), state.Bytes())
			}
			checkRoles(t, state)
		}
		for i, c := range w.changes {
			if c.Revision != uint64(i+1) {
				t.Fatalf("change %d has revision %d", i+1, c.Revision)
			}
		}
	})
}

func checkRoles(t *rapid.T, state *State) {
	held := map[string]int{}
	standing, grouped := 0, 0
	for role := range state.Roles("", "") {
		held[role.Primary]++
		standing, grouped = standing+len(role.Candidates), grouped+len(role.Groups)
		for _, c := range role.Candidates {
			m := state.Member(c.MemberId)
			if !Live(m) || m.Epoch != c.Epoch || role.Primary == "" && role.Position == "" && Routable(m) {
				t.Fatalf("role %v has the candidate %v", role, m)
			}
		}
		if (role.Primary != "") != (Candidacy(role, role.Primary) != nil && role.Token > 0) {
			t.Fatalf("role %v", role)
		}
	}
	indexed := 0
	for m := range state.Members("", "") {
		for role := range state.RolesOf(m.Id, "", "") {
			if indexed++; Candidacy(role, m.Id) == nil {
				t.Fatalf("%s is indexed as a candidate for %v", m.Id, role)
			}
		}
		if state.rolesHeld(m.Id) != held[m.Id] {
			t.Fatalf("%s holds %d roles, and counts %d", m.Id, held[m.Id], state.rolesHeld(m.Id))
		}
	}
	if indexed != standing || state.rolesByCandidate.Len() != standing {
		t.Fatalf("there are %d candidacies; %d are indexed, and members find %d", standing, state.rolesByCandidate.Len(), indexed)
	}
	if state.rolesByGroup.Len() != grouped {
		t.Fatalf("roles have %d groups, and %d are indexed", grouped, state.rolesByGroup.Len())
	}
}

func TestSnapshotAndTheRestOfTheLogEqualAFullReplay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := busyWorld(t)
		for range 40 {
			act(t, w)
		}
		want, late := w.snapshot(), w.machine.Snapshot()
		twin, err := ReadSnapshot(bytes.NewReader(want), 0)
		if err != nil {
			t.Fatal(err)
		}
		w.also = twin
		for range 40 {
			act(t, w)
		}
		if !bytes.Equal(w.snapshot(), (&world{t: t, machine: twin}).snapshot()) {
			t.Fatal("the restored machine went another way")
		}
		if got, err := canonical.Snapshot(late); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("later commands reached a snapshot that was taken before them (%v)", err)
		}
	})
}

func TestDiffTurnsOneStateIntoAnotherAndNamesNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, f := busyWorld(t), Filter{Kinds: DefaultKinds}
		follower := NewState()
		for range 6 {
			old := follower.Freeze()
			for range 15 {
				act(t, w)
			}
			for c := range Diff(old, w.machine.State().Freeze()) {
				before := dump(follower, f)
				c.Revision = follower.Revision()
				if follower.Apply(c); bytes.Equal(before, dump(follower, f)) {
					t.Fatalf("%v changes nothing", c)
				}
			}
			if follower.Advance(w.machine.State().Revision()); !bytes.Equal(dump(follower, f), dump(w.machine.State(), f)) {
				t.Fatal("the difference is incomplete")
			}
		}
	})
}

func seedWorld(t failer) *world {
	w := newWorld(t)
	w.join("a", "b")
	w.announce("a", &pb.AnnounceRequest{Sequence: 1, Put: put("k")})
	w.stand("r", "a", "b")
	w.campaign("a", &pb.CampaignRequest{Role: "lag", Position: "p"})
	return w
}

func FuzzCommand(f *testing.F) {
	for _, c := range []*storepb.Command{
		registration("c", "g", "c", time.Second),
		{Secret: secretOf("a"), Op: &storepb.Command_Announce{Announce: &pb.AnnounceRequest{Id: "a", Epoch: 1, Put: put("x"), Drop: []string{"k"}}}},
		{Secret: secretOf("a"), Op: &storepb.Command_Resign{Resign: &pb.ResignRequest{Id: "a", Epoch: 1, Role: "r", StayCandidate: true}}},
		{Op: &storepb.Command_Handover{Handover: &pb.HandoverRoleRequest{Role: "lag", To: "a", Force: true}}},
		{Op: &storepb.Command_Verdicts{Verdicts: &storepb.Verdicts{Term: 1, Verdicts: []*storepb.Verdict{{Kind: 3, MemberId: "a", Epoch: 1}}}}},
		{Op: &storepb.Command_Judgements{Judgements: &storepb.Judgements{Judgements: []*storepb.Judgement{{Role: "lag", SinceRevision: 6, Positions: map[string]int64{"a": 1}}}}}},
	} {
		encoded, _ := proto.Marshal(c)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		w, c := seedWorld(t), &storepb.Command{}
		if proto.Unmarshal(encoded, c) != nil {
			return
		}
		if _, _, err := w.machine.Apply(w.term, 0, c); err != nil {
			return
		}
		twin, err := ReadSnapshot(bytes.NewReader(w.snapshot()), 0)
		if err != nil || !bytes.Equal(w.snapshot(), (&world{t: t, machine: twin}).snapshot()) {
			t.Errorf("after %v the machine does not survive a snapshot (%v)", c, err)
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(seedWorld(f).snapshot())
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		m, err := ReadSnapshot(bytes.NewReader(snapshot), 0)
		if err != nil {
			return
		}
		if _, err := ReadSnapshot(bytes.NewReader((&world{t: t, machine: m}).snapshot()), 0); err != nil {
			t.Errorf("what was read cannot be written and read again: %v", err)
		}
	})
}
