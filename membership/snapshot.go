package membership

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rollcall/rollcall/internal/fault"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// SnapshotFormat is the version of the snapshots that this release writes, and the latest it reads.
const SnapshotFormat = 1

const (
	ledgersPerRecord = 1024
	// maxRecordBytes is far above the largest chunk, and keeps a damaged length from exhausting memory.
	maxRecordBytes = 16 << 20
)

// Snapshot captures the machine in constant time, and counts as a write to it. The function that
// it returns may run concurrently with later commands. Equal machines write equal records, though
// not equal bytes: maps come in any order.
func (m *Machine) Snapshot() func(io.Writer) error {
	state, ledgers := m.state.Freeze(), m.ledgers.Copy()
	m.generation++
	credentials := m.credentials.Copy()
	header := &storepb.SnapshotHeader{Format: SnapshotFormat, Revision: state.revision, Roster: m.roster, HoldNanos: int64(m.hold)}
	return func(w io.Writer) (err error) {
		var encoded []byte
		write := func(record *storepb.SnapshotRecord) bool {
			if size := record.SizeVT(); err == nil {
				encoded = protowire.AppendVarint(encoded[:0], uint64(size))
				encoded = slices.Grow(encoded, size)[:len(encoded)+size]
				_, err = record.MarshalToSizedBufferVT(encoded)
			}
			if err == nil {
				_, err = w.Write(encoded)
			}
			return err == nil
		}
		write(&storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_Header{Header: header}})
		for chunk := range state.Chunks(Filter{Kinds: NodeKinds}) {
			if !write(&storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_State{State: chunk}}) {
				return err
			}
			Recycle(chunk)
		}
		credentials.Scan(func(name string, c *pb.LinkCredentials) bool {
			return write(&storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_LinkSecret{LinkSecret: &storepb.LinkSecret{Name: name, Credentials: c}}})
		})
		batch, left := &storepb.Ledgers{}, ledgers.Len()
		ledgers.Scan(func(id string, l *ledger) bool {
			batch.Ledgers = append(batch.Ledgers, l.proto(id))
			if left--; left == 0 || len(batch.Ledgers) == ledgersPerRecord {
				write(&storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_Ledgers{Ledgers: batch}})
				batch.Ledgers = batch.Ledgers[:0]
			}
			return err == nil
		})
		write(&storepb.SnapshotRecord{Record: &storepb.SnapshotRecord_End{End: true}})
		return err
	}
}

func (l *ledger) proto(id string) *storepb.Ledger {
	stored := &storepb.Ledger{MemberId: id, Secret: l.secret[:], IntervalNamed: l.intervalNamed, Silent: l.silent,
		Sequence: l.sequence, Revision: l.result.Revision, Token: l.result.Token, Restored: l.result.Restored}
	if err := l.result.Err; err != nil {
		stored.Error, stored.Message = string(err.Reason), err.Message
	}
	return stored
}

func ledgerFrom(stored *storepb.Ledger, contact time.Duration) *ledger {
	l := &ledger{intervalNamed: stored.IntervalNamed, silent: stored.Silent, sequence: stored.Sequence, since: contact,
		result: Result{Revision: stored.Revision, Token: stored.Token, Restored: stored.Restored}}
	copy(l.secret[:], stored.Secret)
	if stored.Error != "" {
		l.result.Err = &fault.Error{Reason: fault.Reason(stored.Error), Message: stored.Message}
	}
	return l
}

// ReadSnapshot returns the machine that a snapshot holds. Contact is as for Apply.
func ReadSnapshot(r io.Reader, contact time.Duration) (*Machine, error) {
	in, m := bufio.NewReaderSize(r, 2*chunkBytes), NewMachine()
	for first := true; ; first = false {
		var next storepb.SnapshotRecord
		if err := (protodelim.UnmarshalOptions{MaxSize: maxRecordBytes}).UnmarshalFrom(in, &next); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged or cut short: %w", err)
		}
		if first != (next.GetHeader() != nil) {
			return nil, errors.New("the snapshot is damaged: its header is out of place")
		}
		switch record := next.Record.(type) {
		case *storepb.SnapshotRecord_Header:
			h := record.Header
			if h.Format > SnapshotFormat {
				return nil, fmt.Errorf("the snapshot has format %d, and this release reads up to %d; upgrade this node", h.Format, SnapshotFormat)
			}
			m.state.revision, m.roster, m.hold = h.Revision, h.Roster, time.Duration(h.HoldNanos)
		case *storepb.SnapshotRecord_State:
			m.state.Apply(record.State)
		case *storepb.SnapshotRecord_LinkSecret:
			m.credentials.Set(record.LinkSecret.GetName(), record.LinkSecret.GetCredentials())
		case *storepb.SnapshotRecord_Ledgers:
			for _, l := range record.Ledgers.Ledgers {
				m.ledgers.Set(l.MemberId, ledgerFrom(l, contact))
			}
		case *storepb.SnapshotRecord_End:
			m.reindex()
			return m, m.checkLedgers()
		default:
			return nil, errors.New("the snapshot holds a record that this release does not know; upgrade this node")
		}
	}
}

func (m *Machine) checkLedgers() error {
	for member := range m.state.Members("", "") {
		if _, has := m.ledgers.Get(member.Id); !has {
			return fmt.Errorf("the snapshot is damaged: member %q has no ledger", member.Id)
		}
	}
	return nil
}

func (m *Machine) reindex() {
	m.state.scanRoles(Filter{}, "", func(r roleRecord) bool {
		m.indexVacancy(r.role)
		return true
	})
}

// BeginHistory readies a restored or recovered machine for a new history: the revision jumps to
// at least the clock in microseconds, every epoch ends, the roster is emptied, and no id is granted
// until a leader has waited for the hold. Items stay for their members to restore.
func (m *Machine) BeginHistory(now time.Time, hold time.Duration, why string) {
	m.state.Advance(uint64(now.UnixMicro()))
	m.roster, m.hold = nil, hold
	m.begin(&storepb.Command{Time: now.UnixNano()}, 0)
	// All are dead before any role is freed, so that none is granted on the way.
	var ended []*pb.Member
	for member := range m.state.Freeze().Members("", "") {
		if Live(member) {
			ended = append(ended, m.enter(member, pb.MemberState_MEMBER_STATE_DEAD, why))
			m.state.putMember(ended[len(ended)-1])
		}
	}
	for _, member := range ended {
		m.endEpoch(member, pb.EventKind_EVENT_KIND_DEAD, nil)
	}
	m.event(pb.EventKind_EVENT_KIND_ADMIN, nil, "", why)
	m.endStep()
}
