package membership

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"iter"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// ErrUnknownCommand means that the log holds a command of a later release. A node that went on
// without it would diverge from the others.
var ErrUnknownCommand = errors.New("the log holds a command that this release does not know; upgrade this node")

// A Secret is the hash of an incarnation.
type Secret [16]byte

// SecretOf hashes an incarnation.
func SecretOf(incarnation string) Secret {
	sum := sha256.Sum256([]byte(incarnation))
	return Secret(sum[:len(Secret{})])
}

// A Result is the outcome of a command. If Err is set, the record did not change.
type Result struct {
	// Revision is the record's after the command.
	Revision uint64
	Token    uint64
	Restored bool
	// Member is set by a registration, Role by a handover, and Link by setting one.
	Member *pb.Member
	Role   *pb.Role
	Link   *pb.Link
	Err    *fault.Error
}

// A ledger is what only voters know of a member.
type ledger struct {
	secret        Secret
	intervalNamed bool
	silent        bool
	sequence      uint64
	result        Result
	// since is this node's contact time when the member fell silent or its epoch ended. It is not
	// replicated, and no command's outcome depends on it.
	since time.Duration
	// generation is the Machine's when the ledger was made. A snapshot may share one of an earlier generation.
	generation uint64
}

// A Machine turns commands into changes, and applies them to its State.
type Machine struct {
	state      *State
	ledgers    *btree.Map[string, *ledger]
	generation uint64
	roster     []byte
	hold       time.Duration
	// credentials holds those of each link that has any.
	credentials btree.Map[string, *pb.LinkCredentials]

	// vacancies, rebuilt from the state, holds the vacant roles that wait for a judgement.
	vacancies btree.Set[string]

	// The command being applied.
	command *storepb.Command
	contact time.Duration
	now     *timestamppb.Timestamp
	change  *pb.Change
	changes []*pb.Change
}

// NewMachine returns the machine of a new cluster.
func NewMachine() *Machine {
	return &Machine{state: NewState(), ledgers: new(btree.Map[string, *ledger])}
}

// State returns the machine's own state, which only Apply may change.
func (m *Machine) State() *State { return m.state }

// Roster returns the bytes of the last roster command.
func (m *Machine) Roster() []byte { return m.roster }

// Hold is not zero after a restore, while no id may be granted. It is how long a leader waits
// before it ends that.
func (m *Machine) Hold() time.Duration { return m.hold }

// HasVacancies reports whether any role waits for a Referee.
func (m *Machine) HasVacancies() bool { return m.vacancies.Len() > 0 }

// Apply carries out a command that was committed in the term, and keeps parts of it. Contact is
// how long this node has been in touch with a leader in all. The list of changes is valid until
// the next call, and so are the changes, though not their parts. The only error is ErrUnknownCommand; refusals are in the Result.
func (m *Machine) Apply(term uint64, contact time.Duration, c *storepb.Command) (Result, []*pb.Change, error) {
	if len(c.ProtoReflect().GetUnknown()) > 0 {
		return Result{}, nil, ErrUnknownCommand
	}
	m.begin(c, contact)
	var result Result
	switch op := c.Op.(type) {
	case *storepb.Command_Register:
		result = m.register(op.Register)
	case *storepb.Command_Announce:
		result = asMember(m, op.Announce, m.announce)
	case *storepb.Command_Campaign:
		result = asMember(m, op.Campaign, m.campaign)
	case *storepb.Command_Resign:
		result = asMember(m, op.Resign, m.resign)
	case *storepb.Command_SetRoleData:
		result = asMember(m, op.SetRoleData, m.setRoleData)
	case *storepb.Command_SetReady:
		result = asMember(m, op.SetReady, m.setReady)
	case *storepb.Command_Drain:
		result = asMember(m, op.Drain, m.drainSelf)
	case *storepb.Command_Leave:
		result = asMember(m, op.Leave, m.leave)
	case *storepb.Command_DrainMember:
		result.Err = m.drainMember(op.DrainMember)
	case *storepb.Command_Evict:
		result.Err = m.evict(op.Evict)
	case *storepb.Command_Handover:
		result.Err = m.handover(op.Handover)
		result.Role = m.state.Role(op.Handover.GetRole())
	case *storepb.Command_Rebalance:
		m.rebalance(op.Rebalance)
	case *storepb.Command_OverwriteRoleData:
		result.Err = m.overwriteRoleData(op.OverwriteRoleData)
	case *storepb.Command_RemoveRole:
		result.Err = m.removeRole(op.RemoveRole)
	case *storepb.Command_CreateToken:
		result.Err = m.createToken(op.CreateToken)
	case *storepb.Command_RevokeToken:
		result.Err = m.revokeToken(op.RevokeToken.GetName())
	case *storepb.Command_SetLink:
		if result.Err = m.setLink(op.SetLink); result.Err == nil {
			result.Link = m.state.Link(op.SetLink.Name).Describe()
		}
	case *storepb.Command_RemoveLink:
		result.Err = m.removeLink(op.RemoveLink.GetName())
	case *storepb.Command_LinkWork:
		if op.LinkWork.GetWork() == nil {
			return Result{}, nil, ErrUnknownCommand
		}
		result.Err = m.linkWork(op.LinkWork)
	case *storepb.Command_Verdicts:
		if err := m.verdicts(term, op.Verdicts); err != nil {
			return Result{}, nil, err
		}
	case *storepb.Command_Digest:
		m.fitPositions(op.Digest)
		m.step().Heartbeats = op.Digest
		m.state.applyDigest(op.Digest)
	case *storepb.Command_Judgements:
		m.judgements(op.Judgements)
	case *storepb.Command_Note:
		m.event(op.Note.GetKind(), nil, "", op.Note.GetReason())
	case *storepb.Command_Roster:
		m.roster = op.Roster.GetRoster()
		if event := op.Roster.GetEvent(); event != "" {
			m.event(pb.EventKind_EVENT_KIND_VOTERS, nil, "", event)
		}
	case *storepb.Command_EndHold:
		m.hold = 0
	default:
		return Result{}, nil, ErrUnknownCommand
	}
	m.endStep()
	if result.Revision == 0 {
		result.Revision = m.state.revision
	}
	return result, m.changes, nil
}

func (m *Machine) begin(c *storepb.Command, contact time.Duration) {
	if len(m.changes) > 0 { // The first serves again: most commands make one.
		*m.changes[0] = pb.Change{}
		clear(m.changes[1:])
	}
	m.command, m.contact, m.now, m.changes = c, contact, timestamppb.New(time.Unix(0, c.Time)), m.changes[:0]
}

// step returns the change that is being made, and begins one if there is none. Whatever alters
// the state also records that here, in such a way that State.Apply has the same effect.
func (m *Machine) step() *pb.Change {
	if m.change == nil {
		if spare := m.changes[len(m.changes):cap(m.changes)]; len(spare) > 0 && spare[0] != nil {
			m.change = spare[0]
		} else {
			m.change = new(pb.Change)
		}
		m.change.Revision, m.change.Time = m.state.revision+1, m.now
	}
	return m.change
}

func (m *Machine) endStep() {
	if m.change != nil {
		m.state.revision = m.change.Revision
		m.changes, m.change = append(m.changes, m.change), nil
	}
}

func (m *Machine) event(kind pb.EventKind, member *pb.Member, role, reason string) {
	c := m.step()
	e := &pb.Event{Revision: c.Revision, Time: m.now, Kind: kind, MemberId: member.GetId(), Group: member.GetGroup(),
		Role: role, Reason: reason, Actor: m.command.Actor}
	c.Events = append(c.Events, e)
	m.state.addEvents(e)
}

// A MemberWrite is a request that a member makes in its own name.
type MemberWrite interface {
	GetId() string
	GetEpoch() uint64
	GetSequence() uint64
}

// asMember checks who is asking, and carries out a numbered write at most once.
func asMember[R MemberWrite](m *Machine, r R, write func(*pb.Member, R) Result) Result {
	member := m.state.Member(r.GetId())
	l := m.editLedger(r.GetId())
	sequence := r.GetSequence()
	switch {
	case member == nil || member.Epoch != r.GetEpoch():
		return Result{Err: staleEpoch(r.GetId(), r.GetEpoch(), member)}
	case !bytes.Equal(l.secret[:], m.command.Secret):
		return Result{Err: wrongIncarnation(member.Id)}
	case sequence != 0 && sequence == l.sequence:
		return l.result
	case !Live(member):
		return Result{Err: staleEpoch(member.Id, r.GetEpoch(), member)}
	case sequence != 0 && sequence < l.sequence:
		return Result{Err: fault.StaleSequence.Errorf("write %d of member %q comes after its write %d; number each write higher than the last", sequence, member.Id, l.sequence)}
	}
	result := write(member, r)
	m.endStep()
	result.Revision = m.state.revision
	if sequence != 0 {
		l.sequence, l.result = sequence, result
	}
	return result
}

// editLedger returns a member's ledger, which no snapshot shares, or nil if there is no such member.
func (m *Machine) editLedger(id string) *ledger {
	l, _ := m.ledgers.Get(id)
	if l != nil && l.generation != m.generation {
		l = new(*l)
		l.generation = m.generation
		m.ledgers.Set(id, l)
	}
	return l
}

func staleEpoch(id string, epoch uint64, member *pb.Member) *fault.Error {
	switch {
	case member == nil:
		return fault.StaleEpoch.Errorf("member %q is not registered; register it", id)
	case member.Epoch != epoch:
		return fault.StaleEpoch.Errorf("epoch %d of member %q is stale: its latest is %d; register again", epoch, id, member.Epoch)
	case Live(member):
		return fault.StaleEpoch.Errorf("epoch %d of member %q is over: its session timed out; register again", epoch, id)
	default:
		return fault.StaleEpoch.Errorf("epoch %d of member %q is over (%s); register again", epoch, id, member.Reason)
	}
}

func wrongIncarnation(id string) *fault.Error {
	return fault.WrongIncarnation.Errorf("member %q registered with another incarnation; send the one that it registered with", id)
}

func evicted(id string) *fault.Error {
	return fault.Evicted.Errorf("member %q was evicted by an operator; only a new run of it, with a new incarnation, may register", id)
}

// grows refuses a command that would take the state past a limit. Shrinking is always allowed.
func (m *Machine) grows(members, items, size int) *fault.Error {
	limit, used := m.command.Capacity, m.state.Usage()
	past := func(growth, now int, limit uint64) bool { return growth > 0 && limit > 0 && uint64(now+growth) > limit }
	switch {
	case past(members, used.Members, limit.GetMembers()):
		return fault.Full.Errorf("the cluster is full: its limit is %d members, the retained dead included; raise --max-members", limit.Members)
	case past(items, used.Items, limit.GetItems()):
		return fault.Full.Errorf("the cluster is full: its limit is %d items; drop some, or raise --max-items", limit.Items)
	case past(size, used.Bytes, limit.GetBytes()):
		return fault.Full.Errorf("the cluster is full: its limit is %d bytes of state; drop items, or raise --max-state-bytes", limit.Bytes)
	}
	return nil
}

// A Standing is what a Detector needs to know of a member.
type Standing struct {
	Member        *pb.Member
	Secret        Secret
	IntervalNamed bool
	Silent        bool
	// For is how long the member has been marked silent, or its epoch has been over, counting only
	// time in which this node was in touch with a leader.
	For time.Duration
}

// Standing returns the standing of a member of the state, at the given contact time.
func (m *Machine) Standing(member *pb.Member, contact time.Duration) Standing {
	l, _ := m.ledgers.Get(member.Id)
	return Standing{Member: member, Secret: l.secret, IntervalNamed: l.intervalNamed, Silent: l.silent, For: max(contact-l.since, 0)}
}

// Standings yields the standing of every member.
func (m *Machine) Standings(contact time.Duration) iter.Seq[Standing] {
	return func(yield func(Standing) bool) {
		for member := range m.state.Members("", "") {
			if !yield(m.Standing(member, contact)) {
				return
			}
		}
	}
}
