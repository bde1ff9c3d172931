// Package replica is the state machine that Raft drives: it decodes commands, applies them to a
// membership.Machine, and publishes the changes to a feed.
package replica

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rollcall/rollcall/internal/feed"
	"github.com/rollcall/rollcall/membership"
	storepb "github.com/rollcall/rollcall/proto/rollcall/store/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// MaxContactStep is the most that one call of AddContact counts for.
const MaxContactStep = 200 * time.Millisecond

// A Listener is told of each change as it is applied. It runs with readers shut out, and must be quick.
type Listener func(m *membership.Machine, c *pb.Change)

// A Replica implements raftnode.StateMachine. It is safe for concurrent use.
type Replica struct {
	feed *feed.Feed
	// machine and listener are guarded by the feed's lock.
	machine  *membership.Machine
	listener Listener
	contact  atomic.Int64

	rosterMu      sync.Mutex
	roster        []byte
	rosterChanged chan struct{}
}

// New returns the replica of an empty record.
func New(nodeID int32, feedBytes int) *Replica {
	machine := membership.NewMachine()
	return &Replica{machine: machine, feed: feed.New(nodeID, machine.State(), feedBytes), rosterChanged: make(chan struct{})}
}

// Feed returns the feed of the replica's changes.
func (r *Replica) Feed() *feed.Feed { return r.feed }

// AddContact counts time that has just passed in touch with a leader.
func (r *Replica) AddContact(d time.Duration) { r.contact.Add(int64(min(d, MaxContactStep))) }

// stamp is the contact time given to what happens now. It is rounded up past the step that is under
// way, so that the time counted since is never more than has passed.
func (r *Replica) stamp() time.Duration { return time.Duration(r.contact.Load()) + MaxContactStep }

// Apply applies one entry. Each result is a *membership.Result.
func (r *Replica) Apply(term uint64, encoded [][]byte) ([]any, error) {
	commands := make([]storepb.Command, len(encoded))
	for i := range encoded {
		if err := commands[i].UnmarshalVT(encoded[i]); err != nil {
			return nil, fmt.Errorf("the log holds a command that cannot be read: %w", err)
		}
	}
	results, answers := make([]membership.Result, len(encoded)), make([]any, len(encoded))
	var err error
	r.feed.Write(func(_ *membership.State, publish func(*pb.Change)) {
		for i := range commands {
			var changes []*pb.Change
			if results[i], changes, err = r.machine.Apply(term, r.stamp(), &commands[i]); err != nil {
				return
			}
			answers[i] = &results[i]
			for _, c := range changes {
				if publish(c); r.listener != nil {
					r.listener(r.machine, c)
				}
			}
			if commands[i].GetRoster() != nil {
				r.setRoster(r.machine.Roster())
			}
		}
	})
	return answers, err
}

// Snapshot captures the replica in constant time.
func (r *Replica) Snapshot() (write func(io.Writer) error) {
	_, write = r.Capture()
	return write
}

// Capture is Snapshot, and also returns the state that the snapshot holds.
func (r *Replica) Capture() (state *membership.State, write func(io.Writer) error) {
	r.feed.Write(func(live *membership.State, _ func(*pb.Change)) { state, write = live.Freeze(), r.machine.Snapshot() })
	return state, write
}

// Restore replaces the replica with a snapshot. Readers go on with the old state meanwhile.
func (r *Replica) Restore(snapshot io.Reader) error {
	machine, err := membership.ReadSnapshot(snapshot, r.stamp())
	if err != nil {
		return err
	}
	r.feed.Replace(func() *membership.State {
		r.machine = machine
		r.setRoster(machine.Roster())
		return machine.State()
	})
	return nil
}

// Read runs a quick function on the machine, between two entries.
func (r *Replica) Read(read func(*membership.Machine)) {
	r.feed.Read(func(*membership.State) { read(r.machine) })
}

// Listen replaces the listener. First, between two entries, it runs begin, if that is not nil, with
// the machine and how long this node has been in touch with a leader in all.
func (r *Replica) Listen(listener Listener, begin func(m *membership.Machine, contact time.Duration)) {
	r.feed.Write(func(*membership.State, func(*pb.Change)) {
		if r.listener = listener; begin != nil {
			begin(r.machine, time.Duration(r.contact.Load()))
		}
	})
}

func (r *Replica) setRoster(roster []byte) {
	r.rosterMu.Lock()
	defer r.rosterMu.Unlock()
	close(r.rosterChanged)
	r.roster, r.rosterChanged = roster, make(chan struct{})
}

// Roster returns the quorum's replicated description of its nodes.
func (r *Replica) Roster() []byte {
	r.rosterMu.Lock()
	defer r.rosterMu.Unlock()
	return r.roster
}

// RosterChanged returns a channel that is closed when the roster is next written.
func (r *Replica) RosterChanged() <-chan struct{} {
	r.rosterMu.Lock()
	defer r.rosterMu.Unlock()
	return r.rosterChanged
}
