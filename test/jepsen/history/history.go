// Package history is the account of one run: what the workloads did and saw, and what was done to
// the cluster. All times are since the run began, on the test's own monotonic clock.
package history

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/model"
)

// A History is all that the checkers judge.
type History struct {
	// Length is how long the workloads ran. It is zero while they still do.
	Length time.Duration
	// Expected lists the kinds of operation that the workloads promise to perform.
	Expected []Kind
	Ops      []Op

	Leases   []Lease
	Tenures  []Tenure
	Silences []Silence

	// Changes holds each distinct change once, so a revision that is there twice has two versions.
	Changes []Change
	Pages   []Page
	Resets  []Reset
	Views   []View
	Leaders []Leader
	// Replicas describes the voters' directories after a last power cut.
	Replicas []Replica

	Faults     []Fault
	Recoveries []Recovery
	Breaks     []Break
	// Stalls are the times in which the test itself did not get to run.
	Stalls []Span
	// Troubles are violations that need no checker, such as a node that crashed.
	Troubles []string
}

// Stalled is how much of a span the test itself was kept from running.
func (h *History) Stalled(span Span) (total time.Duration) {
	for _, stall := range h.Stalls {
		total += max(0, span.Overlap(stall))
	}
	return total
}

// A Span is a stretch of time.
type Span struct{ From, Until time.Duration }

// Overlap is how long both spans lasted together. It is negative if they are apart.
func (s Span) Overlap(other Span) time.Duration {
	return min(s.Until, other.Until) - max(s.From, other.From)
}

func (s Span) String() string { return fmt.Sprintf("%.4fs-%.4fs", s.From.Seconds(), s.Until.Seconds()) }

// A Kind is a kind of operation.
type Kind string

// The kinds, and the fields of Op that they use besides Revision.
const (
	Write      Kind = "write"       // The data of role Key becomes Value.
	Read       Kind = "read"        // The data of role Key is Value.
	Announce   Kind = "announce"    // Member's item Key becomes Value.
	Resend     Kind = "resend"      // An acknowledged Announce is sent again under its number.
	ReadItem   Kind = "read-item"   // Member's item Key is Value.
	ReadRoll   Kind = "read-roll"   // The model's Roll of group Key is Value.
	TokenWrite Kind = "token-write" // Write, by Member with Token.
	ReadToken  Kind = "read-token"  // The token of role Key is Token.
	Register   Kind = "register"    // Member begins Epoch.
	Beat       Kind = "beat"        // Member renews Epoch.
	Command    Kind = "command"     // Any other write; Key says which.
	Probe      Kind = "probe"       // A beat and then a write, which show that a leader works.
)

// An Outcome says whether an operation took effect.
type Outcome string

// The outcomes. An operation is Unknown while it is in flight.
const (
	OK      Outcome = "ok"
	Failed  Outcome = "failed"
	Unknown Outcome = "unknown"
)

// An Op is one call. Each written Value is unique.
type Op struct {
	Span
	Process string
	Kind    Kind
	// Node is zero if the Go client chose it.
	Node    int32 `json:",omitzero"`
	Outcome Outcome

	Error, Member, Key, Value string `json:",omitzero"`
	// Revision is the one that the answer named, if any.
	Epoch, Token, Revision uint64 `json:",omitzero"`
}

func (o Op) String() string {
	return fmt.Sprintf("%s's %s of %q = %q (node %d, revision %d, %s, %v)", o.Process, o.Kind, o.Key, o.Value, o.Node, o.Revision, o.Outcome, o.Span)
}

// A Lease is the time in which a process believed, by its own clock, that it held a member id.
type Lease struct {
	Span
	Member  string
	Epoch   uint64
	Timeout time.Duration
	// Steady is set if the process kept trying to beat, through the Go client, to the end of the run.
	Steady bool
}

// A Tenure is the time in which a member acted as a role's primary.
type Tenure struct {
	Span
	Role, Member string
	Token        uint64
	// Fenced is set if the guarded resource had already seen a higher token meanwhile.
	Fenced bool
}

// A Silence says that every beat of an epoch had been answered by a time, and none was sent later.
type Silence struct {
	Member         string
	Epoch          uint64
	Since, Timeout time.Duration
}

// A Change is a step of the feed, and when a reader first saw it.
type Change struct {
	Seen   time.Duration
	Reader string
	Step   Step
}

// A Step gives a change its usual JSON form.
type Step struct{ *pb.Change }

// MarshalJSON implements json.Marshaler.
func (s Step) MarshalJSON() ([]byte, error) { return protojson.Marshal(s.Change) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Step) UnmarshalJSON(data []byte) error {
	s.Change = new(pb.Change)
	return protojson.Unmarshal(data, s.Change)
}

// A Page is one answer to a reader of the whole feed.
type Page struct {
	Reader string
	// Revision is the cursor's afterwards. Changes leaves out the parts of a reset.
	Revision       uint64
	Changes        []uint64 `json:",omitzero"`
	Reset, Partial bool     `json:",omitzero"`
}

// A Reset is a whole state that a reader was sent.
type Reset struct {
	Reader string
	Seen   time.Duration
	Record *model.Record
}

// A View is a look at a client's copy of a group, or of everything.
type View struct {
	Reader, Group    string
	Revision, Digest uint64
}

// A Leader is one node's word on who leads.
type Leader struct {
	Node, Leader int32
	Cluster      string
	Term         uint64
	// Era counts the Breaks so far. Terms begin again after each.
	Era int `json:",omitzero"`
}

// A Replica is what a voter's snapshot and log give, up to the run's last write.
type Replica struct {
	Node             int32
	Revision, Digest uint64
	// Bytes is a hash of the state as a snapshot.
	Bytes string
}

// A Fault lasts until it has been healed.
type Fault struct {
	Span
	Name, Detail string
	// Fired is set once there is evidence that it took effect.
	Fired bool
	// Gentle faults leave every node running and in touch. Others may cut members off.
	Gentle, CutsMembers bool
}

// A Break is the time in which no node ran, and a restore or a recovery began a new history.
type Break struct {
	Span
	// Kept is the last revision that the operator was told is kept. It must cover all that was
	// acknowledged before Promised.
	Kept     uint64
	Promised time.Duration
	// Record is what the new history begins with.
	Record *model.Record
}

// A Recovery lasts from the end of all faults until every node serves and every voter votes, or
// until the test gave up.
type Recovery struct {
	Span
	Problem string `json:",omitzero"`
}
