package membership

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func served(w *world, key string) (ids []string) {
	for it := range w.machine.State().Serving(key) {
		ids = append(ids, it.MemberID)
	}
	return ids
}

func TestIDHasOneHolder(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	first := w.epoch("a")
	if again := w.ok(w.apply(registration("a", "g", "a", 5*time.Second))); again.Member.Epoch != first || len(w.changes) != 1 {
		t.Errorf("a repeated registration gave epoch %d and %d changes", again.Member.Epoch, len(w.changes))
	}
	err := w.refused(fault.IDInUse, func() Result { return w.apply(registration("a", "g", "other", time.Second)) })
	if !strings.Contains(err.Message, `"a:1"`) || err.RetryAfter != 5*time.Second {
		t.Errorf("got %#v", err)
	}
	_ = w.refused(fault.Conflict, func() Result { return w.apply(registration("a", "moved", "a", time.Second)) })
	w.ok(w.leave("a", 0))
	if next := w.ok(w.apply(registration("a", "g", "other", time.Second))); next.Member.Epoch <= first {
		t.Errorf("epoch %d after %d", next.Member.Epoch, first)
	}
	_ = w.refused(fault.WrongIncarnation, func() Result { return w.setReady("a", false) })
	_ = w.refused(fault.StaleEpoch, func() Result {
		return w.as("a", &storepb.Command{Op: &storepb.Command_Leave{Leave: &pb.LeaveRequest{Id: "a", Epoch: first}}})
	})
}

func TestNumberedWriteIsAppliedOnce(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	first := w.ok(w.announce("a", &pb.AnnounceRequest{Sequence: 2, Put: put("k")}))
	w.ok(w.announce("a", &pb.AnnounceRequest{Drop: []string{"k"}}))
	if again := w.ok(w.announce("a", &pb.AnnounceRequest{Sequence: 2, Put: put("k")})); again != first || served(w, "k") != nil {
		t.Errorf("the repeat gave %+v after %+v", again, first)
	}
	_ = w.refused(fault.StaleSequence, func() Result { return w.announce("a", &pb.AnnounceRequest{Sequence: 1, Put: put("k")}) })
	if left := w.ok(w.leave("a", 3)); w.leave("a", 3) != left {
		t.Error("a repeated leave did not get the stored result")
	}
}

func TestItemsComeBackOnlyByDigest(t *testing.T) {
	digest := Digest(slices.Values([]Item{{Key: "k1"}, {Key: "k2"}}))
	for _, c := range []struct {
		digest string
		kept   bool
	}{{digest, true}, {Digest(slices.Values([]Item{{Key: "k1"}, {Key: "k2", Value: "v"}})), false}, {"", false}} {
		w := newWorld(t)
		w.join("a")
		w.ok(w.announce("a", &pb.AnnounceRequest{Put: put("k2", "k1")}))
		w.ok(w.leave("a", 0))
		w.join("a")
		if served(w, "k1") != nil || !w.member("a").ItemsDormant {
			t.Fatal("an earlier epoch's item is served")
		}
		result := w.ok(w.announce("a", &pb.AnnounceRequest{Digest: c.digest, Put: put("k3")}))
		if result.Restored != c.kept || (served(w, "k1") != nil) != c.kept || served(w, "k3") == nil {
			t.Errorf("digest %q: restored %v, k1 served by %v", c.digest, result.Restored, served(w, "k1"))
		}
	}
}

func TestDigestFormatIsFixed(t *testing.T) {
	// printf '\0\0\0\1k\0\0\0\2vv' | sha256sum
	if got := Digest(slices.Values([]Item{{Key: "k", Value: "vv"}})); got != "66c13f12e4521236a56a9f117f220d4f73bb9aa14a384438b349e746d1e215cd" {
		t.Errorf("got %s", got)
	}
}

func TestFullClusterRefusesGrowthAndNothingElse(t *testing.T) {
	w := newWorld(t)
	w.capacity = &storepb.Capacity{Members: 1, Items: 2, Bytes: 1000}
	w.join("a")
	w.ok(w.announce("a", &pb.AnnounceRequest{Put: put("k1", "k2")}))
	for limit, grow := range map[string]func() Result{
		"--max-members": func() Result { return w.apply(registration("b", "g", "b", time.Second)) },
		"--max-items":   func() Result { return w.announce("a", &pb.AnnounceRequest{Put: put("k1", "k3")}) },
		"--max-state-bytes": func() Result {
			return w.announce("a", &pb.AnnounceRequest{Put: []*pb.Item{{Key: "k1", Value: strings.Repeat("v", 900)}}})
		},
	} {
		if err := w.refused(fault.Full, grow); !strings.Contains(err.Message, limit) {
			t.Errorf("%q does not name %s", err, limit)
		}
	}
	w.ok(w.announce("a", &pb.AnnounceRequest{Put: put("k1", "k3"), Drop: []string{"k2"}}))
	w.ok(w.announce("a", &pb.AnnounceRequest{Drop: []string{"k1"}}))
	w.ok(w.leave("a", 0))
	w.join("a")
}

func TestUnknownCommandStopsTheMachine(t *testing.T) {
	withField := registration("a", "g", "a", time.Second)
	withField.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	verdict := &storepb.Command{Op: &storepb.Command_Verdicts{Verdicts: &storepb.Verdicts{Term: 1, Verdicts: []*storepb.Verdict{{Kind: 99}}}}}
	for _, c := range []*storepb.Command{{}, withField, verdict} {
		if _, _, err := NewMachine().Apply(1, 0, c); !errors.Is(err, ErrUnknownCommand) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func TestCutSnapshotIsRefused(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	whole := w.snapshot()
	for cut := range whole {
		if _, err := ReadSnapshot(bytes.NewReader(whole[:cut]), 0); err == nil {
			t.Fatalf("%d of %d bytes were accepted", cut, len(whole))
		}
	}
}

func TestNewHistoryEndsEpochsAndHoldsIDs(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.ok(w.announce("a", &pb.AnnounceRequest{Put: put("k")}))
	old := w.ok(w.campaign("a", &pb.CampaignRequest{Role: "r"})).Token
	w.ok(w.campaign("b", &pb.CampaignRequest{Role: "r"}))
	w.ok(w.setData("a", "r", old, "progress"))
	w.machine.BeginHistory(w.wall(), time.Minute, "restored")
	w.elect()
	w.is("a", dead)
	w.primary("r", "")
	_ = w.refused(fault.Restoring, func() Result { return w.apply(registration("a", "g", "a", time.Second)) })
	w.apply(&storepb.Command{Op: &storepb.Command_EndHold{EndHold: &storepb.EndHold{}}})
	w.join("a")
	if token := w.ok(w.campaign("a", &pb.CampaignRequest{Role: "r"})).Token; token < uint64(w.wall().UnixMicro()) || w.role("r").Data != "progress" || !w.member("a").ItemsDormant {
		t.Errorf("token %d, role %v, member %v", token, w.role("r"), w.member("a"))
	}
}

func TestLargeStateComesInBoundedChunksUnderAnyFilter(t *testing.T) {
	w := newWorld(t)
	for m := range 40 {
		id, items := fmt.Sprint("m", m), []*pb.Item{}
		w.ok(w.apply(registration(id, fmt.Sprint("g", min(m/2, 1)), id, time.Second)))
		for i := range 400 {
			items = append(items, &pb.Item{Key: fmt.Sprintf("%d/%0500d", i%2, i*7919%400)})
		}
		w.ok(w.announce(id, &pb.AnnounceRequest{Put: items}))
	}
	for want, f := range map[int]Filter{16000: {}, 800: {Groups: []string{"g0"}}, 7600: {Groups: []string{"g1"}, Prefix: "1/"}} {
		f.Kinds = DefaultKinds
		loaded, sent, chunks := NewState(), 0, 0
		for chunk := range w.machine.State().Chunks(f) {
			loaded.Apply(chunk)
			sent, chunks = sent+len(chunk.Items.GetPut()), chunks+1
		}
		if loaded.ItemCount() != want || sent != want || chunks < want*500/(chunkBytes+1000) {
			t.Errorf("%+v: %d items loaded of %d sent in %d chunks, want %d", f, loaded.ItemCount(), sent, chunks, want)
		}
	}
}

func TestBadInputNamesTheLimit(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	for want, err := range map[string]error{
		"id is missing":          CheckRegistration(&pb.RegisterRequest{}),
		"256 bytes":              CheckRegistration(&pb.RegisterRequest{Id: long(256)}),
		"control character":      CheckRegistration(&pb.RegisterRequest{Id: "a", Group: "g\x1b[2J"}),
		"has a space":            CheckRegistration(&pb.RegisterRequest{Id: "a", Address: "a:1; b:2"}),
		"labels have 16385":      CheckRegistration(&pb.RegisterRequest{Id: "a", Labels: map[string]string{"k": long(16384)}}),
		"limit is 1024":          CheckItem(long(1025), ""),
		"limit is 16384":         CheckItem("k", long(16385)),
		"not UTF-8":              CheckItem("\xff", ""),
		"limit is 65536":         CheckRoleData("r", long(65537)),
		"name of the position":   CheckCampaign(&pb.CampaignRequest{Role: "r", MaxLag: 1}),
		"incarnation is missing": CheckIncarnation(""),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := errors.Join(CheckRegistration(&pb.RegisterRequest{Id: long(255), Address: "[::1]:1"}), CheckItem(long(1024), long(16384))); err != nil {
		t.Errorf("at the limits: %v", err)
	}
}
