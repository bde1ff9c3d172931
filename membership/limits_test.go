package membership

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// crowd makes a role with data, for which members of so many groups once stood.
func (w *world) crowd(name string, groups int) {
	role := &pb.Role{Name: name}
	for i := range groups {
		role.Groups = append(role.Groups, fmt.Sprint("old", i))
	}
	w.machine.state.putRole(role)
	w.machine.state.putRoleData(&pb.RoleData{Role: name, Data: "d"})
}

func TestGroupsWithoutACandidateMakeRoomForANewOne(t *testing.T) {
	w := newWorld(t)
	stand := func(i int) Result { return w.campaign(fmt.Sprint(i), &pb.CampaignRequest{Role: "r"}) }
	for i := range maxRoleGroups + 1 {
		id := fmt.Sprint(i)
		if w.ok(w.apply(registration(id, id, id, time.Second))); i < maxRoleGroups {
			w.ok(stand(i))
		}
	}
	token := w.role("r").Token
	w.ok(w.setData("0", "r", token, "d"))
	_ = w.refused(fault.TooLarge, func() Result { return stand(maxRoleGroups) })
	w.ok(w.leave("1", 0))
	w.ok(stand(maxRoleGroups))
	if r := w.role("r"); r.Primary != "0" || r.Token != token || r.Data != "d" || len(r.Groups) != maxRoleGroups || slices.Contains(r.Groups, "1") {
		t.Errorf("the role is %v", r)
	}
	for _, candidate := range []string{"", "0"} {
		got := Filter{Kinds: KindRoles, Groups: []string{"1"}, Candidate: candidate}.Select(w.changes[len(w.changes)-1])
		if !slices.Equal(got.GetRemovedRoles(), []string{"r"}) || len(got.Roles) > 0 {
			t.Errorf("a reader of the pruned group and candidate %q gets %v", candidate, got)
		}
	}
}

func TestPutsCountWithTheirMemberID(t *testing.T) {
	r := &pb.AnnounceRequest{Id: strings.Repeat("m", 255), Put: slices.Repeat(put("k"), maxPutBytes/256)}
	if err := CheckAnnouncement(r); err != nil {
		t.Fatal(err)
	}
	r.Put = append(r.Put, put("k")...)
	if err := CheckAnnouncement(r); !errors.Is(err, fault.TooLarge) || !strings.Contains(err.Error(), "8 MiB") {
		t.Errorf("one put over the limit gives %v", err)
	}
}

func TestOnlyDormantItemsAreRestored(t *testing.T) {
	w := seedWorld(t)
	if w.ok(w.announce("a", &pb.AnnounceRequest{Digest: Digest(w.machine.State().ItemsOf("a", "", ""))})).Restored || w.machine.State().ItemCount() != 1 {
		t.Error("a digest had an effect on items that are not dormant")
	}
}

func TestAFullStateTakesNoNewPositions(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	report := func(sent, want map[string]int64) {
		t.Helper()
		w.positions["a"] = sent
		w.pass(time.Second)
		if w.digest(); !maps.Equal(w.member("a").Positions, want) {
			t.Fatalf("after %v the positions are %v, want %v", sent, w.member("a").Positions, want)
		}
	}
	report(map[string]int64{"p": 1}, map[string]int64{"p": 1})
	w.capacity = &storepb.Capacity{Bytes: uint64(w.machine.State().Bytes())}
	report(map[string]int64{"p": 2, "q": 1}, map[string]int64{"p": 2})
	report(map[string]int64{"longer": 1}, map[string]int64{"p": 2})
	w.capacity = nil
	report(map[string]int64{"p": 3, "q": 1}, map[string]int64{"p": 3, "q": 1})
}

func TestManyVacanciesAreJudgedInTurns(t *testing.T) {
	w := newWorld(t)
	w.join("a")
	w.positions["a"] = map[string]int64{"p": 1}
	for i := range maxRefereeWork {
		w.ok(w.campaign("a", &pb.CampaignRequest{Role: fmt.Sprint(i), Position: "p"}))
	}
	if w.commit(); len(w.referee.vacancies) != maxRefereeWork/2 {
		t.Errorf("one call looked at %d vacancies of one candidate each", len(w.referee.vacancies))
	}
	if w.pass(300 * ms); w.machine.HasVacancies() {
		t.Errorf("%d roles are still vacant", w.machine.vacancies.Len())
	}
}
