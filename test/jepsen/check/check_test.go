package check

import (
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

const (
	ms    = time.Millisecond
	alive = pb.MemberState_MEMBER_STATE_ALIVE
	dead  = pb.MemberState_MEMBER_STATE_DEAD
)

func span(from, until time.Duration) history.Span {
	return history.Span{From: from * ms, Until: until * ms}
}

func member(id string, epoch uint64, state pb.MemberState) []*pb.Member {
	return []*pb.Member{{Id: id, Group: "g", Epoch: epoch, State: state}}
}

func role(primary string, token uint64) []*pb.Role {
	return []*pb.Role{{Name: "job", Primary: primary, Token: token, Candidates: []*pb.Candidate{{MemberId: primary}}}}
}

func leads(reason string) []*pb.Event {
	return []*pb.Event{{Kind: pb.EventKind_EVENT_KIND_LEADER, Reason: reason}}
}

// The operations of a good history, by place.
const (
	opWrite = iota
	opRead
	opAnnounce
	opResend
	opReadItem
	opTokenWrite
	opReadToken
	opReadRoll
	opRegister
	opLostWrite
)

// good is a run without fault: a holds a role, falls silent at 400 ms and dies a second later. Then b has the role.
func good() *history.History {
	h := &history.History{Length: 2 * time.Second, Expected: []history.Kind{history.Write, history.Probe}}
	steps := []struct {
		at     time.Duration
		change *pb.Change
	}{
		{10, &pb.Change{Events: leads("node 1 leads term 2")}},
		{20, &pb.Change{Members: member("a", 2, alive)}},
		{30, &pb.Change{Members: member("b", 3, alive)}},
		{40, &pb.Change{Roles: role("a", 4)}},
		{110, &pb.Change{Roles: []*pb.Role{{Name: "x"}}, RoleData: []*pb.RoleData{{Role: "x", Data: "v1"}}}},
		{210, &pb.Change{Items: &pb.ItemChange{MemberId: "a", Put: []*pb.Item{{Key: "k", Value: "v2"}}}}},
		{310, &pb.Change{RoleData: []*pb.RoleData{{Role: "job", Data: "v3"}}}},
		{1420, &pb.Change{Members: member("a", 2, dead), Roles: role("b", 8)}},
		{1500, &pb.Change{Members: member("a", 9, alive)}},
	}
	record := model.New()
	h.Resets, h.Pages = []history.Reset{{Reader: "r", Record: model.New()}}, []history.Page{{Reader: "r", Reset: true}}
	for i, step := range steps {
		step.change.Revision = uint64(i + 1)
		record.Apply(step.change)
		h.Changes = append(h.Changes, history.Change{Seen: step.at * ms, Reader: "r", Step: history.Step{Change: step.change}})
		h.Pages = append(h.Pages, history.Page{Reader: "r", Revision: record.Revision, Changes: []uint64{record.Revision}})
		h.Views = append(h.Views, history.View{Reader: "v", Revision: record.Revision, Digest: record.Digest("")})
	}
	h.Ops = []history.Op{
		opWrite:      {Span: span(100, 120), Kind: history.Write, Key: "x", Value: "v1", Revision: 5},
		opRead:       {Span: span(130, 140), Kind: history.Read, Key: "x", Value: "v1"},
		opAnnounce:   {Span: span(200, 220), Kind: history.Announce, Member: "a", Key: "k", Value: "v2", Revision: 6},
		opResend:     {Span: span(330, 340), Kind: history.Resend, Member: "a", Key: "k", Value: "v2", Revision: 6},
		opReadItem:   {Span: span(230, 240), Kind: history.ReadItem, Member: "a", Key: "k", Value: "v2", Revision: 6},
		opTokenWrite: {Span: span(300, 320), Kind: history.TokenWrite, Member: "a", Key: "job", Value: "v3", Token: 4},
		opReadToken:  {Span: span(1430, 1440), Kind: history.ReadToken, Key: "job", Token: 8},
		opReadRoll:   {Span: span(1430, 1440), Kind: history.ReadRoll, Key: "g", Value: "a@2:3 b@3:1", Revision: 8},
		opRegister:   {Span: span(1490, 1510), Kind: history.Register, Member: "a", Epoch: 9},
		opLostWrite:  {Span: span(50, 60), Kind: history.Write, Key: "x", Value: "lost"},
	}
	for i := range h.Ops {
		h.Ops[i].Outcome = history.OK
	}
	h.Ops[opLostWrite].Outcome = history.Unknown
	probe(h, 50*ms)
	h.Leases = []history.Lease{
		{Span: span(25, 1380), Member: "a", Epoch: 2, Timeout: time.Second},
		{Span: span(35, 2500), Member: "b", Epoch: 3, Timeout: time.Second, Steady: true},
		{Span: span(1510, 2400), Member: "a", Epoch: 9, Timeout: time.Second},
	}
	h.Tenures = []history.Tenure{{Span: span(50, 1300), Role: "job", Member: "a", Token: 4}, {Span: span(1425, 2000), Role: "job", Member: "b", Token: 8}}
	h.Silences = []history.Silence{{Member: "a", Epoch: 2, Since: 400 * ms, Timeout: time.Second}}
	h.Leaders = []history.Leader{{Node: 1, Leader: 1, Cluster: "c", Term: 2}, {Node: 2, Leader: 1, Cluster: "c", Term: 2}}
	h.Replicas = []history.Replica{{Node: 1, Revision: 9, Digest: record.Digest(""), Bytes: "same"}, {Node: 2, Revision: 9, Digest: record.Digest(""), Bytes: "same"}}
	h.Faults = []history.Fault{{Span: span(500, 600), Name: "clock-jump", Fired: true, Gentle: true}}
	h.Recoveries = []history.Recovery{{Span: span(600, 700)}}
	return h
}

// probe replaces the probes with ones that follow the changes.
func probe(h *history.History, every time.Duration) {
	h.Ops = slices.DeleteFunc(h.Ops, func(op history.Op) bool { return op.Kind == history.Probe })
	for at := 5 * ms; at < h.Length; at += every {
		op := history.Op{Span: history.Span{From: at, Until: at + ms}, Kind: history.Probe, Outcome: history.OK}
		for _, c := range h.Changes {
			if c.Seen <= at {
				op.Revision = c.Step.Revision
			}
		}
		h.Ops = append(h.Ops, op)
	}
}

func change(h *history.History, revision int) *pb.Change { return h.Changes[revision-1].Step.Change }

// succession has b fall silent at 2 s and survive six leaders that each last 1.3 s.
func succession(h *history.History) {
	h.Length, h.Silences = 10*time.Second, []history.Silence{{Member: "b", Epoch: 3, Since: 2 * time.Second, Timeout: 1500 * ms}}
	for i := range 6 {
		c := &pb.Change{Revision: uint64(10 + i), Events: leads("node 1 leads term 2")}
		h.Changes = append(h.Changes, history.Change{Seen: time.Duration(2200+1300*i) * ms, Step: history.Step{Change: c}})
	}
	probe(h, 50*ms)
}

func violations(h *history.History, name string, patience time.Duration) string {
	results := All(h, patience).Results
	return strings.Join(results[slices.IndexFunc(results, func(r Result) bool { return r.Name == name })].Violations, "\n")
}

func TestGoodHistoryPassesEveryCheck(t *testing.T) {
	verdict := All(good(), time.Minute)
	for _, r := range verdict.Results {
		if len(r.Violations) > 0 || r.Judged == 0 && r.Name != "new-history" {
			t.Errorf("%s judged %d things and found %q", r.Name, r.Judged, r.Violations)
		}
	}
	if !strings.Contains(verdict.Picture, "v1") {
		t.Error("the picture does not show the register with an unknown outcome")
	}
}

func TestBadHistories(t *testing.T) {
	type H = history.History
	tripped := map[string]bool{}
	for name, c := range map[string]struct {
		check, want string
		spoil       func(*H)
	}{
		"a stale read":            {"linearizable", "role x is not", func(h *H) { h.Ops[opRead].Value = "" }},
		"a read of the future":    {"linearizable", "item k is not", func(h *H) { h.Ops[opReadItem].Span = span(150, 160) }},
		"a read of a refusal":     {"linearizable", "role x is not", func(h *H) { h.Ops[opWrite].Outcome = history.Failed }},
		"an unknown write's echo": {"linearizable", "role x is not", func(h *H) { echo(h, "lost", "v1") }},
		"an old revision":         {"order", "came after", func(h *H) { h.Ops[opReadItem].Revision = 5 }},
		"a wrong item":            {"reads", `record has "v2"`, func(h *H) { h.Ops[opReadItem].Value = "" }},
		"a wrong roll":            {"reads", "a@2:3", func(h *H) { h.Ops[opReadRoll].Value = "a@2:1 b@3:1" }},
		"an old token":            {"reads", "token 4", func(h *H) { h.Ops[opReadToken].Token = 4 }},
		"a lost write":            {"writes", "not in the record", func(h *H) { change(h, 5).RoleData[0].Data = "other" }},
		"a lost registration":     {"writes", "given epoch 9", func(h *H) { change(h, 9).Members = nil }},
		"a retry applied twice":   {"writes", "[6 7]", func(h *H) { change(h, 7).Items = change(h, 6).Items }},
		"a resend's new result":   {"writes", "resend", func(h *H) { h.Ops[opResend].Revision = 7 }},
		"a refusal applied":       {"writes", "[5]", func(h *H) { h.Ops[opWrite].Outcome = history.Failed }},
		"a stale token's write":   {"writes", "stale", func(h *H) { h.Ops[opTokenWrite].Token = 3 }},
		"two versions": {"one-feed", "revision 3 is", func(h *H) {
			h.Changes = append(h.Changes, history.Change{Reader: "s", Step: history.Step{Change: &pb.Change{Revision: 3}}})
		}},
		"a skipped change":  {"one-feed", "got revision 5 after 3", func(h *H) { h.Pages = slices.Delete(h.Pages, 4, 5) }},
		"a skipping cursor": {"one-feed", "with no change", func(h *H) { h.Pages[9].Changes = nil }},
		"a repeated change": {"one-feed", "got revision 9 after 9", func(h *H) { h.Pages = append(h.Pages, h.Pages[9]) }},
		"a reset backwards": {"one-feed", "taken back", func(h *H) { h.Pages = append(h.Pages, history.Page{Reader: "r", Revision: 4, Reset: true}) }},
		"a wrong reset": {"one-feed", "never had", func(h *H) {
			h.Resets = append(h.Resets, history.Reset{Record: &model.Record{Revision: 4}})
		}},
		"a view that goes back": {"views", "went back", func(h *H) { h.Views = append(h.Views, h.Views[2]) }},
		"a wrong view":          {"views", "never had", func(h *H) { h.Views[5].Digest = h.Views[4].Digest }},
		"two holders of an id":  {"one-holder", "a was held", func(h *H) { h.Leases[2].From = 1379 * ms }},
		"two primaries":         {"one-holder", "job was held", func(h *H) { h.Tenures[1].From = 1299 * ms }},
		"a falling token":       {"one-holder", "job was held", func(h *H) { h.Tenures[1].Token = 3 }},
		"a shared token":        {"one-holder", "both a and b", func(h *H) { h.Tenures[1].Token = 4 }},
		"a fenced primary":      {"one-holder", "later one", func(h *H) { h.Tenures[0].Fenced = true }},
		"an old epoch":          {"rising", "from epoch 2 to 1", func(h *H) { change(h, 9).Members[0].Epoch = 1 }},
		"a revived epoch":       {"rising", "revives", func(h *H) { change(h, 9).Members[0].Epoch = 2 }},
		"a stolen id":           {"rising", "gives away", func(h *H) { change(h, 8).Members = nil }},
		"a token kept":          {"rising", "from token 4 to 4", func(h *H) { change(h, 8).Roles[0].Token = 4 }},
		"a dead primary":        {"rising", "no live candidate", func(h *H) { change(h, 8).Roles = nil }},
		"an early death":        {"not-early", "a was held", func(h *H) { h.Leases[0].Until = 1420*ms + 1 }},
		"an early grant":        {"not-early", "job was held", func(h *H) { h.Tenures[0].Until = 1420*ms + 1 }},
		"a late death":          {"not-late", "one leader's work", func(h *H) { h.Silences[0].Timeout = 700 * ms }},
		"no death": {"not-late", "b fell silent", func(h *H) {
			h.Silences = []history.Silence{{Member: "b", Epoch: 3, Since: 100 * ms, Timeout: time.Second}}
		}},
		"a run of leaders":        {"not-late", "several leaders' work", succession},
		"a steady member dies":    {"spared", "a kept trying", func(h *H) { h.Leases[0].Steady = true }},
		"two leaders":             {"one-leader", "both led term 2", func(h *H) { h.Leaders[1].Leader = 2 }},
		"two leaders' events":     {"one-leader", "both led term 2", func(h *H) { change(h, 1).Events = leads("node 3 leads term 2") }},
		"two clusters":            {"one-leader", "in cluster d", func(h *H) { h.Leaders[1].Cluster = "d" }},
		"a backup that is behind": {"new-history", "was lost", func(h *H) { restore(h).Promised = 400 * ms }},
		"a restore drops data":    {"new-history", "x had the data", func(h *H) { delete(restore(h).Record.Roles, "x") }},
		"a restore drops items":   {"new-history", "a is not as it was", func(h *H) { clear(restore(h).Record.Items) }},
		"no jump":                 {"new-history", "not below", func(h *H) { restore(h).Record.Revision = 8 }},
		"an epoch goes on":        {"new-history", "goes on", func(h *H) { restore(h).Record.Members["b"] = model.Member{Epoch: 3, State: alive} }},
		"an old token writes":     {"new-history", "from before", func(h *H) { restore(h); h.Ops[opTokenWrite].Span = span(2900, 2910) }},
		"a lost write is read":    {"linearizable", "role job is not", func(h *H) { restore(h); h.Ops[len(h.Ops)-1].Value = "v3" }},
		"no hold":                 {"one-holder", "b was held", func(h *H) { restore(h); h.Leases[3].From = 2400 * ms }},
		"unequal replicas":        {"replicas", "differ", func(h *H) { h.Replicas[1].Bytes = "other" }},
		"a short replica":         {"replicas", "ends at revision 8", func(h *H) { h.Replicas[1].Revision = 8 }},
		"equally wrong":           {"replicas", "what the feed told", func(h *H) { h.Replicas[0].Digest, h.Replicas[1].Digest = 1, 1 }},
		"no replica":              {"replicas", "no replica", func(h *H) { h.Replicas = nil }},
		"no recovery":             {"recovery", "no quorum", func(h *H) { h.Recoveries[0].Problem = "no quorum" }},
		"a slow recovery":         {"recovery", "did not return", func(h *H) { h.Recoveries[0].Until = time.Minute }},
		"a crash":                 {"recovery", "exited", func(h *H) { h.Troubles = []string{"node-1 exited"} }},
		"too few operations":      {"vigour", "only", func(h *H) { h.Length = time.Minute }},
		"a kind never succeeds":   {"vigour", "kind beat", func(h *H) { h.Expected = append(h.Expected, history.Beat) }},
		"a dud":                   {"vigour", "did not fire", func(h *H) { h.Faults[0].Fired = false }},
		"an unseen feed": {"vigour", "missed 990", func(h *H) {
			h.Resets = append(h.Resets, history.Reset{Record: &model.Record{Revision: 1000}})
		}},
	} {
		h := good()
		c.spoil(h)
		if got := violations(h, c.check, time.Minute); !strings.Contains(got, c.want) {
			t.Errorf("%s: %s found %q, want %q", name, c.check, got, c.want)
		}
		tripped[c.check] = true
	}
	for _, c := range checks {
		if !tripped[c.name] {
			t.Errorf("no bad history trips %s", c.name)
		}
	}
}

// restore goes back to revision 6 at 2 s, which loses the job's data. Then b registers anew.
func restore(h *history.History) *history.Break {
	record := model.New()
	for revision := range 6 {
		record.Apply(change(h, revision+1))
	}
	record.Apply(&pb.Change{Revision: 1000, Members: append(member("a", 2, dead), member("b", 3, dead)...), Roles: []*pb.Role{{Name: "job"}}})
	h.Breaks = []history.Break{{Span: span(2000, 2100), Kept: 6, Promised: 250 * ms, Record: record}}
	h.Resets = append(h.Resets, history.Reset{Seen: 2200 * ms, Record: record.Clone()})
	h.Changes = append(h.Changes, history.Change{Seen: 2600 * ms, Step: history.Step{Change: &pb.Change{Revision: 1001, Members: member("b", 1001, alive)}}})
	h.Leases = append(h.Leases, history.Lease{Span: span(2600, 3500), Member: "b", Epoch: 1001})
	h.Leaders = append(h.Leaders, history.Leader{Node: 2, Leader: 2, Cluster: "c", Term: 2, Era: 1})
	h.Faults = append(h.Faults, history.Fault{Span: span(2000, 2700), Fired: true, CutsMembers: true})
	h.Ops = append(h.Ops, history.Op{Span: span(2300, 2310), Kind: history.Read, Key: "job", Outcome: history.OK})
	return &h.Breaks[0]
}

func TestARestoreMayLoseWhatItSaid(t *testing.T) {
	h := good()
	restore(h)
	if verdict := All(h, time.Minute); verdict.Failed() != nil {
		t.Error(verdict.Results)
	}
}

// echo adds reads of x, one after the other.
func echo(h *history.History, values ...string) {
	for i, value := range values {
		at := time.Duration(1000 + 10*i)
		h.Ops = append(h.Ops, history.Op{Span: span(at, at+5), Kind: history.Read, Key: "x", Value: value, Outcome: history.OK})
	}
}

func TestHistoriesThatOnlyLookBad(t *testing.T) {
	type H = history.History
	for name, c := range map[string]struct {
		check string
		vary  func(*H)
	}{
		"an unknown write lands long after its call": {"linearizable", func(h *H) { echo(h, "v1", "lost") }},
		"a lease had run out when it was granted":    {"one-holder", func(h *H) { h.Leases[0].Span = span(1600, 1550) }},
		"the leader was slow":                        {"not-late", func(h *H) { h.Silences[0].Timeout = 700 * ms; probe(h, 150*ms) }},
		"the leaders were restarted":                 {"not-late", func(h *H) { succession(h); h.Faults = []history.Fault{{Span: span(2100, 2200)}} }},
		"a steady member was cut off":                {"spared", func(h *H) { h.Leases[0].Steady, h.Faults[0].CutsMembers = true, true }},
		"the test kept a steady member from beating": {"spared", func(h *H) { h.Leases[0].Steady, h.Stalls = true, []history.Span{span(500, 1300)} }},
		"the machine stood still during a recovery":  {"recovery", func(h *H) { h.Recoveries[0].Until, h.Stalls = time.Minute, []history.Span{span(700, 50_000)} }},
	} {
		h := good()
		c.vary(h)
		if got := violations(h, c.check, time.Minute); got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestCheckerThatRunsOutOfTimeFails(t *testing.T) {
	if got := violations(good(), "linearizable", 0); !strings.Contains(got, "timed out") {
		t.Errorf("found %q", got)
	}
}
