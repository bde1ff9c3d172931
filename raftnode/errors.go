package raftnode

import "errors"

// After these errors the command or change has surely not been applied.
var (
	ErrNotLeader            = errors.New("this node is not the leader")
	ErrBusy                 = errors.New("too many writes are waiting to be committed; try again shortly")
	ErrTooLarge             = errors.New("the command is too large for the log")
	ErrConfigurationChanged = errors.New("the voter set has changed since the change was planned")
)

var (
	// ErrUnknownOutcome means that the command or change may yet be applied.
	ErrUnknownOutcome = errors.New("the write was cut off and may or may not have been applied")
	// ErrNoLeader means that no leader with a majority answered in time.
	ErrNoLeader = errors.New("no leader with a majority of the voters can be reached")
	// ErrNoSuccessor means that there is no voter to hand leadership to.
	ErrNoSuccessor = errors.New("no voter can take over as leader")
	// ErrClosed means that the node has stopped.
	ErrClosed = errors.New("the node has stopped")
	// ErrBootstrapped means that Bootstrap found Raft state already in place.
	ErrBootstrapped = errors.New("the node already has Raft state")
)

// Reasons for refusing a data directory.
var (
	ErrDirLocked      = errors.New("is in use by another process")
	ErrDirDamaged     = errors.New("is damaged")
	ErrDirNewerFormat = errors.New("has a newer format")
	ErrDirOtherNode   = errors.New("belongs to another node")
)

var errNoClusterID = errors.New("a cluster id and a history id are both required")
