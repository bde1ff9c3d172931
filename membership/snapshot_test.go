package membership

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

func TestSnapshotOfRolesWithManyLongGroupsCanBeRead(t *testing.T) {
	const roles = 1100
	groups := make([]string, maxRoleGroups)
	for i := range groups {
		groups[i] = fmt.Sprintf("%0*d", MaxNameBytes, i)
	}
	w := newWorld(t)
	for i := range roles {
		w.machine.state.putRole(&pb.Role{Name: fmt.Sprint(i), Groups: groups})
	}
	restored, err := ReadSnapshot(bytes.NewReader(w.snapshot()), 0)
	if err != nil {
		t.Fatal(err)
	}
	if got := restored.State().RoleCount(); got != roles {
		t.Fatalf("the snapshot has %d roles, want %d", got, roles)
	}
}

func TestASnapshotWithoutAMembersLedgerIsRefused(t *testing.T) {
	w := newWorld(t)
	w.join("a", "b")
	w.machine.ledgers.Delete("b")
	if _, err := ReadSnapshot(bytes.NewReader(w.snapshot()), 0); err == nil || !strings.Contains(err.Error(), `"b" has no ledger`) {
		t.Fatalf("got %v", err)
	}
}
