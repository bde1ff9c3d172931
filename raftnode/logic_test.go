package raftnode

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	peerv1 "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
)

func TestWhoCampaigns(t *testing.T) {
	lost := func(node int32, lastTerm, lastIndex uint64, change ...func(*peerv1.RaftStanding)) standing {
		s := standing{ID{node, "d"}, &peerv1.RaftStanding{LastTerm: lastTerm, LastIndex: lastIndex, Leaderless: true, Eligible: true}}
		for _, f := range change {
			f(s.RaftStanding)
		}
		return s
	}
	content := func(s *peerv1.RaftStanding) { s.Leaderless = false }
	unfit := func(s *peerv1.RaftStanding) { s.Eligible = false }
	objects := func(s *peerv1.RaftStanding) { s.Objects = true }
	for name, test := range map[string]struct {
		others []standing
		voters int
		want   bool
	}{
		"a lone voter":                      {nil, 1, true},
		"nobody answers":                    {nil, 3, false},
		"the other has a leader":            {[]standing{lost(3, 4, 9, content)}, 3, false},
		"equal logs, and the lower id":      {[]standing{lost(3, 4, 9)}, 3, true},
		"equal logs, and the higher id":     {[]standing{lost(1, 4, 9)}, 3, false},
		"the other's log is longer":         {[]standing{lost(3, 4, 10)}, 3, false},
		"the other's is longer but older":   {[]standing{lost(1, 3, 99)}, 3, true},
		"the lower id is unfit":             {[]standing{lost(1, 4, 9, unfit)}, 3, true},
		"an unfit voter would refuse":       {[]standing{lost(1, 4, 10, unfit)}, 3, false},
		"an election is under way":          {[]standing{lost(3, 4, 9), lost(4, 4, 9, objects)}, 3, false},
		"two of five are not a majority":    {[]standing{lost(3, 4, 9), lost(4, 4, 9, content)}, 5, false},
		"three of five, beside a contented": {[]standing{lost(3, 4, 9), lost(4, 4, 9), lost(1, 4, 9, content)}, 5, true},
	} {
		if got := shouldCampaign(lost(2, 4, 9), test.others, test.voters); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestEachClassOfCommandHasItsOwnBoundAndAShareOfEveryEntry(t *testing.T) {
	q := queue{bell: newBell()}
	large := make([]byte, 4<<20)
	for range maxQueuedBytes / len(large) {
		must(t, q.push(proposal{command: large}, false))
	}
	wantError(t, q.push(proposal{command: large}, false), ErrBusy)
	for i := range maxQueuedCommands {
		must(t, q.push(proposal{command: []byte{byte(i)}}, false))
	}
	wantError(t, q.push(proposal{}, false), ErrBusy)
	must(t, q.push(proposal{command: []byte("verdict")}, true))

	batch := q.pop()
	if len(batch) != maxBatchCommands+2 || string(batch[0].command) != "verdict" || len(batch[len(batch)-1].command) != len(large) {
		t.Fatalf("the entry has %d commands and starts with %q", len(batch), batch[0].command)
	}
	for i, p := range batch[1 : len(batch)-1] {
		if p.command[0] != byte(i) {
			t.Fatalf("command %d is out of order", i)
		}
	}
	must(t, q.push(proposal{command: large}, false))
	if left, want := len(q.close()), maxQueuedCommands-maxBatchCommands+maxQueuedBytes/len(large); left != want {
		t.Fatalf("%d commands were left, want %d", left, want)
	}
	wantError(t, q.push(proposal{}, true), ErrNotLeader)
}

func TestAVoteIsStoredWholeOrNotAtAll(t *testing.T) {
	d, err := OpenDir(t.TempDir(), 1)
	must(t, err)
	defer d.Close()
	reopen := func() *store {
		s, err := openStore(newCrew(), d, func(db backend) backend { return db })
		must(t, err)
		return s
	}
	s := reopen()
	_, err = s.Get([]byte(keyCandidate))
	if err == nil || err.Error() != "not found" {
		t.Fatalf("got %v", err)
	}
	must(t, s.SetUint64([]byte(keyVoteTerm), 3))
	must(t, s.Set([]byte(keyCandidate), []byte("a")))
	must(t, s.SetUint64([]byte(keyVoteTerm), 4)) // The crash comes before its candidate.
	must(t, s.SetUint64([]byte(keyCurrentTerm), 4))
	must(t, s.db.Close())
	s = reopen()
	defer s.db.Close()
	if s.term != 4 || s.voteTerm != 3 || string(s.candidate) != "a" {
		t.Fatalf("got %+v", s.ballot)
	}
}

func TestOlderCommandsStayOnDiskUntilTheyAreUsed(t *testing.T) {
	d, err := OpenDir(t.TempDir(), 1)
	must(t, err)
	defer d.Close()
	s, err := openStore(newCrew(), d, func(db backend) backend { return db })
	must(t, err)
	defer s.db.Close()
	var entries []*raft.Log
	for i := range uint64(maxCacheEntries + 2) {
		entries = append(entries, &raft.Log{Index: 1 + i, Term: 1, Type: raft.LogCommand, Data: encodeEntry(1, []proposal{{command: []byte{byte(i)}}})})
	}
	must(t, s.StoreLogs(entries))
	var outline raft.Log
	must(t, s.GetLog(2, &outline))
	if got, err := s.whole(&outline); err != nil || outline.Data != nil || !bytes.Equal(got.Data, entries[1].Data) {
		t.Fatalf("got %+v, and then %+v, %v", outline, got, err)
	}

	must(t, s.DeleteRange(2, s.last.Load()))
	_, err = s.whole(&outline)
	wantError(t, err, raft.ErrLogNotFound)
	must(t, s.StoreLog(&raft.Log{Index: 2, Term: 2, Type: raft.LogCommand, Data: encodeEntry(2, nil)}))
	_, err = s.whole(&outline)
	wantError(t, err, raft.ErrLogNotFound)
	must(t, s.crew.ctx.Err())
}

func TestTheLogIndexMatchesAPlainList(t *testing.T) {
	data := make([]byte, 6<<20)
	rapid.Check(t, func(t *rapid.T) {
		var x logIndex
		var model []*raft.Log
		pick := func(t *rapid.T) int { return rapid.IntRange(0, len(model)-1).Draw(t, "offset") }
		t.Repeat(map[string]func(*rapid.T){
			"change": func(t *rapid.T) {
				switch action := rapid.IntRange(0, 5).Draw(t, "action"); {
				case len(model) > 0 && action == 0:
					i := pick(t)
					x.dropBefore(model[i].Index)
					model = model[i:]
				case len(model) > 0 && action == 1:
					i := pick(t)
					x.dropFrom(model[i].Index)
					model = model[:i]
				default:
					e := &raft.Log{Index: 5, Term: rapid.Uint64Range(1, 9).Draw(t, "term"), Type: rapid.SampledFrom([]raft.LogType{raft.LogNoop, raft.LogCommand}).Draw(t, "kind")}
					e.Data = data[:rapid.SampledFrom([]int{0, 100, len(data)}).Draw(t, "size")]
					if len(model) > 0 {
						e.Index = model[len(model)-1].Index + 1
					}
					x.add(e)
					model = append(model, e)
				}
			},
			"": func(t *rapid.T) {
				if x.cacheBytes > maxCacheBytes {
					t.Fatalf("the cache holds %d bytes", x.cacheBytes)
				}
				for index := range x.last.Load() + 3 {
					i := slices.IndexFunc(model, func(e *raft.Log) bool { return e.Index == index })
					known, ok := x.lookup(index)
					var outline *raft.Log
					if i >= 0 && model[i].Type == raft.LogCommand {
						outline = &raft.Log{Index: index, Term: model[i].Term, Type: raft.LogCommand}
					}
					if ok != (i >= 0) || (!ok || known != model[i]) && !reflect.DeepEqual(known, outline) {
						t.Fatalf("entry %d: in the log %v, known %v", index, ok, known != nil)
					}
				}
				for i, e := range model {
					if !x.holds(position{e.Index, e.Term}) || i > 0 && (x.cost(e.Index-1, e.Index) != entryCost(e) || x.reachBack(e.Index, entryCost(e)) != e.Index-1) {
						t.Fatalf("entry %d has the wrong term or cost", e.Index)
					}
				}
			},
		})
	})
}

func FuzzDecodeEntry(f *testing.F) {
	f.Add(encodeEntry(3, []proposal{{command: []byte("a")}, {}}))
	f.Add([]byte{1, 1, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		term, commands, err := decodeEntry(data)
		if err != nil {
			return
		}
		again, same, err := decodeEntry(encodeEntry(term, each(commands, func(c []byte) proposal { return proposal{command: c} })))
		if err != nil || again != term || !slices.EqualFunc(commands, same, bytes.Equal) {
			t.Fatalf("%q came back as %q, %v", commands, same, err)
		}
	})
}
