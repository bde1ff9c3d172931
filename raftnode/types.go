package raftnode

import (
	"io"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
)

// MaxCommandBytes is the size of the largest command.
const MaxCommandBytes = 5 << 20

// ID names a Raft server. A node that loses its disk is another server.
type ID struct {
	Node      int32
	Directory string
}

// String returns "node/directory".
func (id ID) String() string { return strconv.Itoa(int(id.Node)) + "/" + id.Directory }

// Identity says whose a data directory is. ClusterID and HistoryID are empty
// until it has adopted a cluster.
type Identity struct {
	ID
	ClusterID string
	HistoryID string
}

// StateMachine is the replicated state. Its methods are never called concurrently.
type StateMachine interface {
	// Apply applies the commands of one entry and returns a result for each.
	// It must not modify the commands. An error stops the node.
	Apply(term uint64, commands [][]byte) (results []any, err error)
	// Snapshot cheaply captures the state. write runs concurrently with later
	// calls of Apply, and may never be called.
	Snapshot() (write func(io.Writer) error)
	// Restore replaces the state with a snapshot. An error stops the node.
	Restore(io.Reader) error
}

// Config is what Open needs. Dir, Machine, Advertise and Dial are required.
type Config struct {
	Dir     *Dir
	Machine StateMachine
	// Advertise is the host:port at which peers reach this node.
	Advertise string
	// Dial returns a new connection, which the node will close. It supplies
	// credentials, must not block, and should include DialOptions.
	Dial func(address string) (*grpc.ClientConn, error)
	// LeaderTimeout is the silence after which a leader is replaced (400ms).
	LeaderTimeout time.Duration
	// DiskTimeout is how long a write may stall before a leader gives way (2s).
	DiskTimeout time.Duration
	Logger      *slog.Logger

	// OnAddress, if set, is told when a peer of this cluster reports an address
	// other than the one in the address book, which is then already updated.
	// It may be called concurrently.
	OnAddress func(id ID, address string)
	// OnRefused, if set, is told of each refused peer call that named this node
	// id, also before Adopt. It may be called concurrently and often.
	OnRefused func(Refusal)
}

// Refusal describes a peer call for this node id that was meant for another
// cluster, history or directory.
type Refusal struct {
	From    Identity // The caller, with its cluster and history.
	Address string   // The caller's advertised address.
	Target  ID       // The server that the caller wanted.
}

// Status is a node's view of the quorum at one moment.
type Status struct {
	Term      uint64
	Leader    ID // Valid if HasLeader.
	HasLeader bool
	IsLeader  bool
	// IsVoter and InConfiguration follow the committed configuration. Both turn
	// false when the node finds out that it was removed.
	IsVoter         bool
	InConfiguration bool
	// InTouch means that the node heard from a leader within the leader timeout,
	// or leads and heard from a majority within it.
	InTouch bool
	// CaughtUp means that the node has applied what the leader had committed at
	// their first contact since Open. It never turns false again.
	CaughtUp bool
	// DiskStalled means that a write has been under way for the disk timeout.
	DiskStalled bool
	// HasState means that the node has a log or a snapshot.
	HasState bool

	CommitIndex   uint64
	AppliedIndex  uint64
	LastIndex     uint64
	SnapshotIndex uint64
}

// Configuration is the set of Raft servers, as of the log entry at Index.
// Its slices are shared and must not be modified.
type Configuration struct {
	Index    uint64
	Voters   []ID
	Learners []ID
}

// Contains reports whether id is a voter or a learner.
func (c Configuration) Contains(id ID) bool {
	return slices.Contains(c.Voters, id) || slices.Contains(c.Learners, id)
}

// Progress is what a leader knows of one server. Times are zero until the event
// has happened in this term.
type Progress struct {
	MatchIndex      uint64
	LastContact     time.Time
	LastCaughtUp    time.Time
	SendingSnapshot bool
	// SnapshotSentBytes of SnapshotBytes have gone out while SendingSnapshot.
	SnapshotSentBytes int64
	SnapshotBytes     int64
}

// Replayed describes the log that Replay read.
type Replayed struct {
	LastIndex uint64
	LastTerm  uint64
	// Configuration is the latest in the log, committed or not.
	Configuration Configuration
}
