package raftnode

import (
	"context"
	"errors"

	"google.golang.org/grpc"
)

// Dir is a locked data directory. It is safe for concurrent use.
type Dir struct{}

// OpenDir locks the directory, creating it and minting its id on first use.
func OpenDir(path string, nodeID int32) (*Dir, error) { return nil, errors.ErrUnsupported }

// ReadIdentity returns the identity stored at path, without locking it. The
// error is fs.ErrNotExist if the directory has never been used.
func ReadIdentity(path string) (Identity, error) { return Identity{}, errors.ErrUnsupported }

// Path returns the directory's path.
func (d *Dir) Path() string { return "" }

// Identity returns whose the directory is.
func (d *Dir) Identity() Identity { return Identity{} }

// Adopt durably binds the directory to a cluster. Repeating it is harmless;
// another cluster or history is refused.
func (d *Dir) Adopt(clusterID, historyID string) error { return errors.ErrUnsupported }

// Load returns a side file. The error is fs.ErrNotExist if it was never saved.
func (d *Dir) Load(name string) ([]byte, error) { return nil, errors.ErrUnsupported }

// Save replaces a small side file atomically and durably.
func (d *Dir) Save(name string, data []byte) error { return errors.ErrUnsupported }

// Close releases the lock. Close the Node first.
func (d *Dir) Close() error { return nil }

// Node is a running Raft server. It is safe for concurrent use.
type Node struct{}

// Open restores the latest snapshot and starts the server.
func Open(Config) (*Node, error) { return nil, errors.ErrUnsupported }

// Register adds the peer service, rollcall.peer.v1.Raft, to a server. Its
// messages stay below gRPC's default size limit.
func (n *Node) Register(grpc.ServiceRegistrar) {}

// Bootstrap founds a cluster, after Adopt. Every founder calls it with the same
// voters, in any order. It returns ErrBootstrapped if the node has Raft state,
// which a founder may treat as success: a faster one has reached it.
func (n *Node) Bootstrap(voters []ID) error { return errors.ErrUnsupported }

// Done is closed when the node has stopped, by Close or by a fatal error.
func (n *Node) Done() <-chan struct{} { return nil }

// Err returns nil while the node runs, then ErrClosed or the fatal error.
func (n *Node) Err() error { return nil }

// Close hands leadership over if it can, stops the node and ends its peer
// streams. Call it before stopping the gRPC server.
func (n *Node) Close() error { return nil }

// SetAddress says where a server is. The book is not stored. An address that
// the server itself reported on a stream that is still open takes precedence.
func (n *Node) SetAddress(id ID, address string) {}

// Address returns where a server is, or "" if that is unknown.
func (n *Node) Address(id ID) string { return "" }

// Status takes no lock and does not allocate.
func (n *Node) Status() Status { return Status{} }

// Changed returns a channel that is closed at the next change of Configuration,
// Leadership or anything in Status but its indexes. Take it before reading those.
func (n *Node) Changed() <-chan struct{} { return nil }

// Configuration returns the committed configuration. After a restart it is the
// latest in the log until the node has caught up.
func (n *Node) Configuration() Configuration { return Configuration{} }

// ReadBarrier returns once the state machine has applied everything committed
// before the call. If ctx ends first, the error wraps ctx's and ErrNoLeader.
func (n *Node) ReadBarrier(ctx context.Context) error { return errors.ErrUnsupported }

// Leadership returns nil unless the node leads and has applied an entry of its term.
func (n *Node) Leadership() *Leadership { return nil }

// Leadership is one spell as leader. It is safe for concurrent use.
type Leadership struct{}

// Term returns the term that is led.
func (l *Leadership) Term() uint64 { return 0 }

// Context ends with the spell.
func (l *Leadership) Context() context.Context { return nil }

// Propose queues a command without blocking, and keeps the slice. Urgent
// commands go first; each class keeps its order. done runs exactly once and must
// be quick. A command that is refused at once (ErrBusy, ErrTooLarge,
// ErrNotLeader) has done called before Propose returns, so hold no lock that
// done takes.
func (l *Leadership) Propose(command []byte, urgent bool, done func(result any, err error)) {}

// Apply proposes a command and waits for its result. If ctx ends first, the
// error wraps ctx's and ErrUnknownOutcome.
func (l *Leadership) Apply(ctx context.Context, command []byte) (any, error) {
	return nil, errors.ErrUnsupported
}

// Confirm returns once a majority of voters has confirmed this term in a round
// begun after the call, or ErrNotLeader if the spell ends first.
func (l *Leadership) Confirm(ctx context.Context) error { return errors.ErrUnsupported }

// Progress reports on every server in the configuration, the leader included.
func (l *Leadership) Progress() map[ID]Progress { return nil }

// AddLearner adds a server without a vote. prevIndex is the Index of the
// Configuration that the change was planned on.
func (l *Leadership) AddLearner(ctx context.Context, id ID, prevIndex uint64) error {
	return errors.ErrUnsupported
}

// Promote gives a learner a vote.
func (l *Leadership) Promote(ctx context.Context, id ID, prevIndex uint64) error {
	return errors.ErrUnsupported
}

// Remove takes a server, which may be the leader, out of the configuration.
func (l *Leadership) Remove(ctx context.Context, id ID, prevIndex uint64) error {
	return errors.ErrUnsupported
}

// Transfer hands leadership to a voter, or to the best one if to is zero, and
// returns when this spell is over. Meanwhile proposals fail with ErrNotLeader.
func (l *Leadership) Transfer(ctx context.Context, to ID) error { return errors.ErrUnsupported }

// Replay feeds the snapshot and the whole log of a stopped node to machine,
// entries that were never committed included. It changes nothing on disk.
func Replay(dir *Dir, machine StateMachine) (Replayed, error) {
	return Replayed{}, errors.ErrUnsupported
}

// Seed makes a stopped node's directory a one-voter cluster of a new history
// that holds machine's state. A crash leaves the old contents or the new.
func Seed(dir *Dir, clusterID, historyID string, machine StateMachine) error {
	return errors.ErrUnsupported
}
