package output

import (
	"cmp"
	"fmt"

	"github.com/rollcall/rollcall/membership"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// State spells a member's state with the flags that keep it out of routing, as "alive,draining".
func State(m *pb.Member) string {
	state := membership.StateName(m.State)
	if membership.Live(m) && !m.Ready {
		state += ",unready"
	}
	if membership.Live(m) && m.Draining {
		state += ",draining"
	}
	if m.Evicted {
		state += ",evicted"
	}
	return state
}

// RoleReason says why the role is as it is, or that its primary was asked to stop.
func RoleReason(r *pb.Role) string {
	if r.Handover != nil && r.Primary != "" {
		return "asked to hand over to " + cmp.Or(r.Handover.To, "another candidate")
	}
	return r.Reason
}

// ChangeRows adds a row for each part of a change: time, revision, kind, subject, and what it is now.
func ChangeRows(t *Table, c *pb.Change) {
	when, revision := Time(c.Time), fmt.Sprint(c.Revision)
	for _, m := range c.RemovedMembers {
		t.Row(when, revision, "member", m.Id, "removed")
	}
	// A record explains only its state, and an event also a change of its flags.
	reasons := map[string]string{}
	for _, e := range c.Events {
		if e.Role == "" {
			reasons[e.MemberId] = e.Reason
		}
	}
	for _, m := range c.Members {
		t.Row(when, revision, "member", m.Id, explained(State(m), cmp.Or(reasons[m.Id], m.Reason)))
	}
	if items := c.Items; items != nil {
		if items.Cleared {
			t.Row(when, revision, "member", items.MemberId, "dropped all its items")
		}
		for _, key := range items.Drop {
			t.Row(when, revision, "item", key, "dropped by "+items.MemberId)
		}
		for _, item := range items.Put {
			t.Row(when, revision, "item", item.Key, explained("put by "+cmp.Or(items.MemberId, item.MemberId), item.Value))
		}
	}
	for _, name := range c.RemovedRoles {
		t.Row(when, revision, "role", name, "removed")
	}
	for _, r := range c.Roles {
		holder := "vacant"
		if r.Primary != "" {
			holder = fmt.Sprintf("primary %s, token %d", r.Primary, r.Token)
		}
		t.Row(when, revision, "role", r.Name, explained(holder+", "+Count(len(r.Candidates), "candidate"), RoleReason(r)))
	}
	for _, d := range c.RoleData {
		t.Row(when, revision, "role", d.Role, explained("data set", d.Data))
	}
	for _, e := range c.Events {
		// Other events repeat what the rows above say.
		if e.Kind == pb.EventKind_EVENT_KIND_LEADER || e.Kind == pb.EventKind_EVENT_KIND_VOTERS {
			t.Row(when, revision, "quorum", Enum(e.Kind, "EVENT_KIND_"), e.Reason)
		}
	}
}

func explained(what, why string) string {
	if why == "" {
		return what
	}
	return what + ": " + why
}
