package membership

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const beginEmpty = pb.Staging_STAGING_BEGIN_EMPTY

func (w *world) setLink(r *pb.SetLinkRequest) Result {
	r.Name = "up"
	return w.apply(&storepb.Command{Op: &storepb.Command_SetLink{SetLink: r}})
}

func (w *world) link() Link { return w.machine.State().Link("up") }

func (w *world) work(work *storepb.LinkWork) Result {
	work.Name, work.UpstreamClusterId = "up", cmp.Or(work.UpstreamClusterId, "east")
	work.SettingsRevision = cmp.Or(work.SettingsRevision, w.link().Record.GetSettingsRevision())
	return w.apply(&storepb.Command{Op: &storepb.Command_LinkWork{LinkWork: work}})
}

func (w *world) batch(b *storepb.MirrorBatch) Result {
	return w.work(&storepb.LinkWork{Work: &storepb.LinkWork_Batch{Batch: b}})
}

// serving returns an upstream's change in which its member "far" announces the keys.
func serving(revision uint64, keys ...string) []*pb.Change {
	return []*pb.Change{{Revision: revision, Members: []*pb.Member{{Id: "far", State: alive}}, Items: &pb.ItemChange{MemberId: "far", Put: put(keys...)}}}
}

// linkedWorld has a mirror with the item a, at the cursor c1.
func linkedWorld(t *testing.T) *world {
	w := newWorld(t)
	w.ok(w.setLink(&pb.SetLinkRequest{Upstream: "east:1"}))
	w.ok(w.batch(&storepb.MirrorBatch{Staging: beginEmpty, Changes: serving(1, "a"), Cursor: "c1", UpstreamRevision: 1}))
	return w
}

func (w *world) mirrors(keys ...string) {
	w.t.Helper()
	var got []string
	for it := range w.link().Mirror.Items("", Item{}) {
		got = append(got, it.Key)
	}
	if !slices.Equal(got, keys) {
		w.t.Fatalf("the mirror has %v, want %v", got, keys)
	}
}

func TestBatchMustContinueFromWhatIsStored(t *testing.T) {
	w := linkedWorld(t)
	next := &storepb.MirrorBatch{After: "c1", Changes: serving(2, "b"), Cursor: "c2", UpstreamRevision: 2}
	w.ok(w.batch(next))
	for _, b := range []*storepb.MirrorBatch{
		next,
		{After: "c3", Changes: serving(4, "gap"), Cursor: "c4"},
		{Staging: beginEmpty, Cursor: "c1"},
		{After: "c2", StagedBatches: 1, Cursor: "c3"},
		{After: "c2", Changes: serving(3, "nowhere")},
	} {
		_ = w.refused(fault.Conflict, func() Result { return w.batch(b) })
	}
	third := &storepb.LinkWork_Batch{Batch: &storepb.MirrorBatch{After: "c2", Changes: serving(3, "c"), Cursor: "c3"}}
	_ = w.refused(fault.WrongCluster, func() Result { return w.work(&storepb.LinkWork{UpstreamClusterId: "west", Work: third}) })
	old := w.link().Record.SettingsRevision
	w.ok(w.setLink(&pb.SetLinkRequest{Heartbeats: new(false)}))
	_ = w.refused(fault.Conflict, func() Result { return w.work(&storepb.LinkWork{SettingsRevision: old, Work: third}) })
	w.ok(w.work(&storepb.LinkWork{Work: third}))
	w.mirrors("a", "b", "c")
	if state := w.machine.State(); state.MemberCount()+state.ItemCount() != 0 {
		t.Error("the mirror shows in the cluster's own record")
	}
}

func TestResetBecomesVisibleWithItsCursor(t *testing.T) {
	w := linkedWorld(t)
	w.ok(w.batch(&storepb.MirrorBatch{After: "c1", Staging: beginEmpty, Changes: serving(9, "x")}))
	second := &storepb.MirrorBatch{After: "c1", StagedBatches: 1, Changes: serving(9, "y")}
	w.ok(w.batch(second))
	_ = w.refused(fault.Conflict, func() Result { return w.batch(second) })
	restored, err := ReadSnapshot(bytes.NewReader(w.snapshot()), 0)
	if err != nil {
		t.Fatal(err)
	}
	w.machine = restored
	if w.mirrors("a"); w.link().Progress.Cursor != "c1" || w.link().Describe().StagedItems != 2 {
		t.Fatalf("in the middle of the reset the link is %v at %v", w.link().Describe(), w.link().Progress)
	}
	before := w.machine.State().Freeze()
	done := w.ok(w.batch(&storepb.MirrorBatch{After: "c1", StagedBatches: 2, Cursor: "c9", UpstreamRevision: 9}))
	w.mirrors("x", "y")
	if l := w.link(); done.Revision != before.Revision()+1 || l.Record.ResetRevision != done.Revision || l.Progress.Cursor != "c9" || before.Link("up").Mirror.ItemCount() != 1 {
		t.Fatalf("after revision %d the link is %v at %v", before.Revision(), l.Describe(), l.Progress)
	}

	// A new leader that need not reset drops the stage that its predecessor left.
	w.ok(w.batch(&storepb.MirrorBatch{After: "c9", Staging: beginEmpty, Changes: serving(20, "lost")}))
	w.ok(w.batch(&storepb.MirrorBatch{After: "c9", Changes: serving(10, "z"), Cursor: "c10", UpstreamRevision: 10}))
	w.mirrors("x", "y", "z")
}

func TestMirrorsCountAgainstTheLimits(t *testing.T) {
	w := linkedWorld(t)
	w.join("near")
	w.capacity = &storepb.Capacity{Members: 2, Items: 3}
	_ = w.refused(fault.Full, func() Result { return w.apply(registration("third", "g", "third", 1000*ms)) })
	w.ok(w.announce("near", &pb.AnnounceRequest{Put: put("own")}))
	_ = w.refused(fault.Full, func() Result {
		return w.batch(&storepb.MirrorBatch{After: "c1", Changes: slices.Concat(serving(2, "b"), serving(3, "c")), Cursor: "c3"})
	})
	w.ok(w.batch(&storepb.MirrorBatch{After: "c1", Changes: serving(2, "a", "b"), Cursor: "c2"}))
	_ = w.refused(fault.Full, func() Result { return w.announce("near", &pb.AnnounceRequest{Put: put("more")}) })
	_ = w.refused(fault.Full, func() Result {
		return w.batch(&storepb.MirrorBatch{After: "c2", Staging: beginEmpty, Changes: serving(5, "x", "y", "z")})
	})
	w.ok(w.batch(&storepb.MirrorBatch{After: "c2", Staging: beginEmpty, Changes: serving(5, "x", "y"), Cursor: "c5"}))
	w.mirrors("x", "y")
	w.ok(w.apply(&storepb.Command{Op: &storepb.Command_RemoveLink{RemoveLink: &pb.RemoveLinkRequest{Name: "up"}}}))
	w.ok(w.announce("near", &pb.AnnounceRequest{Put: put("more", "room")}))
}

func TestSettingsThatStartOver(t *testing.T) {
	for _, row := range []struct {
		request      *pb.SetLinkRequest
		cursor       string
		keeps, moves bool
	}{
		{&pb.SetLinkRequest{Upstream: "east:1", Mirror: new(true), AllGroups: true}, "c1", true, false},
		{&pb.SetLinkRequest{Mirror: new(false)}, "c1", true, true},
		{&pb.SetLinkRequest{Groups: []string{"g"}}, "", true, true},
		{&pb.SetLinkRequest{Upstream: "east:2"}, "", true, true},
		{&pb.SetLinkRequest{UpstreamClusterId: "west"}, "", false, true},
	} {
		w := linkedWorld(t)
		before := w.machine.State().Revision()
		result := w.ok(w.setLink(row.request))
		if l := w.link(); l.Progress.Cursor != row.cursor || (l.Mirror != nil) != row.keeps || (result.Revision > before) != row.moves ||
			(len(l.Record.KeptCheckpoints) > 0) != (row.cursor != "") || l.Record.UpstreamClusterId != cmp.Or(row.request.UpstreamClusterId, "east") {
			t.Errorf("after %v the link is %v at %v", row.request, l.Describe(), l.Progress)
		}
	}
}

func TestCredentialsStayWithTheVotersAndTheirUpstream(t *testing.T) {
	w := linkedWorld(t)
	given := &pb.LinkCredentials{Tls: true, Token: "secret-token", KeyPem: "secret-key"}
	shown := w.ok(w.setLink(&pb.SetLinkRequest{Credentials: given})).Link
	_ = w.refused(fault.Invalid, func() Result { return w.setLink(&pb.SetLinkRequest{Upstream: "elsewhere:1"}) })
	w.ok(w.setLink(&pb.SetLinkRequest{Checkpoints: new(false)}))
	if seen := fmt.Append(dump(w.machine.State(), Filter{Kinds: NodeKinds}), w.changes, shown); bytes.Contains(seen, []byte("secret")) || !shown.HasToken {
		t.Errorf("readers see %s", seen)
	}
	if restored, err := ReadSnapshot(bytes.NewReader(w.snapshot()), 0); err != nil || !proto.Equal(restored.LinkCredentials("up"), given) {
		t.Errorf("a snapshot lost the credentials: %v", err)
	}
	if w.ok(w.setLink(&pb.SetLinkRequest{Upstream: "elsewhere:1", Credentials: &pb.LinkCredentials{}})); bytes.Contains(w.snapshot(), []byte("secret")) {
		t.Error("credentials that were removed are in the snapshot")
	}
}

func TestMirrorEqualsItsUpstreamOnVotersAndObservers(t *testing.T) {
	everything := Filter{Kinds: NodeKinds}
	rapid.Check(t, func(t *rapid.T) {
		up, down := busyWorld(t), newWorld(t)
		down.also = NewMachine()
		filter := Filter{Kinds: DefaultKinds, Groups: rapid.SampledFrom([][]string{nil, {"g"}}).Draw(t, "groups")}
		down.ok(down.setLink(&pb.SetLinkRequest{Upstream: "east:1", Groups: filter.Groups}))
		direct, observer, cursor := NewState(), NewState(), ""
		standing, candidate := NewState(), Filter{Kinds: KindRoles, Candidate: "a"}
		frozen := NewState()
		was := dump(frozen, everything)
		for step := range 40 {
			act(t, up)
			revision := up.machine.State().Revision()
			b := &storepb.MirrorBatch{After: cursor, Cursor: fmt.Sprint("c", revision), UpstreamRevision: revision}
			if step%25 == 0 {
				direct, b.Staging, b.Changes = NewState(), beginEmpty, slices.Collect(up.machine.State().Chunks(filter))
			} else {
				for _, c := range up.changes {
					if chosen := filter.Select(c); chosen != nil {
						b.Changes = append(b.Changes, chosen)
					}
				}
			}
			for _, c := range b.Changes {
				direct.Apply(recode(c))
			}
			down.ok(down.batch(b))
			state := down.machine.State()
			for _, c := range down.changes {
				observer.Apply(recode(c))
				if chosen := candidate.Select(cmp.Or(c.Link.GetChange(), &pb.Change{})); chosen != nil {
					standing.Apply(chosen)
				}
			}
			if step%25 == 0 {
				standing = NewState()
				for chunk := range down.link().Mirror.Chunks(candidate) {
					standing.Apply(chunk)
				}
			}
			up.changes, down.changes, cursor = nil, nil, b.Cursor
			if step%8 != 7 {
				continue
			}
			restored, err := ReadSnapshot(bytes.NewReader(down.snapshot()), 0)
			standing.revision = down.link().Mirror.revision
			switch mirror := down.link().Mirror.Freeze(); {
			case len(slices.Collect(Diff(direct.Freeze(), mirror))) > 0:
				t.Fatalf("the mirror differs from a reader of the upstream by %v", slices.Collect(Diff(direct, mirror)))
			case !bytes.Equal(dump(standing, Filter{Kinds: KindRoles}), dump(mirror, candidate)):
				t.Fatalf("a candidate that follows the mirror has other roles than the mirror")
			case !bytes.Equal(was, dump(frozen, everything)):
				t.Fatalf("a frozen state changed")
			case err != nil:
				t.Fatal(err)
			}
			for name, other := range map[string]*State{"an observer": observer, "a follower": down.also.State(), "a snapshot": restored.State()} {
				if !bytes.Equal(dump(other, everything), dump(state, everything)) {
					t.Fatalf("%s differs from the leader", name)
				}
			}
			frozen, was = state.Freeze(), dump(state, everything)
		}
	})
}

// The rows are those of MirrorMaker 2's offset store. Where it answers one past the pair, this
// gives the pair itself, and the feed skips what the reader has seen.
func TestTranslationRows(t *testing.T) {
	const none = 0
	var kept []*pb.Checkpoint
	for _, row := range []struct {
		upstream, local uint64
		want            map[uint64]uint64
	}{
		{100, 200, map[uint64]uint64{0: none, 100: 200, 150: 200, 200: 200}},
		{150, 251, map[uint64]uint64{150: 251, 149: 200, 5: none}},
		{150, 260, map[uint64]uint64{150: 251}},
		{200, 10, map[uint64]uint64{200: 10}},
		{20, 20, map[uint64]uint64{20: 20, 200: 20}},
		{2500, 10000, map[uint64]uint64{2500: 10000, 2499: 20}},
		{1500, 11000, map[uint64]uint64{1499: none, 1500: 11000, 2000: 11000, 2500: 11000}},
	} {
		kept = AddCheckpoint(kept, &pb.Checkpoint{UpstreamRevision: row.upstream, Revision: row.local})
		for upstream, want := range row.want {
			if got := Translate(kept, upstream).GetRevision(); got != want {
				t.Errorf("with %v, %d translates to %d, want %d", kept, upstream, got, want)
			}
		}
	}
}

func TestCheckpointsAreBoundedAndSparserWithAge(t *testing.T) {
	const newest = 20_000
	var kept []*pb.Checkpoint
	for revision := uint64(1); revision <= newest; revision++ {
		kept = AddCheckpoint(kept, &pb.Checkpoint{UpstreamRevision: revision, Revision: 2 * revision})
	}
	if len(kept) != MaxCheckpoints {
		t.Fatalf("%d are kept", len(kept))
	}
	for upstream := uint64(1); upstream <= newest; upstream++ {
		if c := Translate(kept, upstream); c == nil || c.UpstreamRevision > upstream || upstream-c.UpstreamRevision > (newest-upstream)/2 {
			t.Fatalf("%d translates to %v among %v", upstream, c, kept)
		}
	}
}
