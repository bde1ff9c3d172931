package client

import (
	"errors"

	"github.com/rollcall/rollcall/internal/fault"
)

// An Error is a refusal or failure from the cluster. Its NotApplied method tells whether a write
// surely did not happen, and Passing whether the same call may succeed later.
type Error = fault.Error

// The reasons of an [Error], as targets for [errors.Is].
const (
	ErrInvalid          = fault.Invalid          // The request is malformed.
	ErrTooLarge         = fault.TooLarge         // A field or the request is over its limit.
	ErrNotFound         = fault.NotFound         // There is no such member, role or link.
	ErrConflict         = fault.Conflict         // The request contradicts the present state.
	ErrIDInUse          = fault.IDInUse          // A living process holds the member id.
	ErrStaleEpoch       = fault.StaleEpoch       // The member's epoch is over.
	ErrWrongIncarnation = fault.WrongIncarnation // The epoch belongs to another process.
	ErrEvicted          = fault.Evicted          // An operator evicted the member.
	ErrStaleToken       = fault.StaleToken       // The fencing token is not the role's current one.
	ErrWrongCluster     = fault.WrongCluster     // The node or cursor is another cluster's.
	ErrFull             = fault.Full             // The cluster has reached a size limit.
	ErrNoMirror         = fault.NoMirror         // The link's mirror has not loaded yet.
	ErrUnauthenticated  = fault.Unauthenticated  // Credentials are missing or wrong.
	ErrDenied           = fault.Denied           // The credentials do not allow the call.
	ErrBusy             = fault.Busy             // The node is overloaded, and stayed so until the call's time was up.
	ErrNoQuorum         = fault.NoQuorum         // Nodes answered, but none knew a leader.
	ErrUnreachable      = fault.Unreachable      // No node could be reached.
	ErrUnknownOutcome   = fault.UnknownOutcome   // The write was cut off, and may have happened.
)

var (
	// ErrClosed means that the Client or View was closed.
	ErrClosed = errors.New("the client is closed")
	// ErrLeft means that the member has left, or is leaving.
	ErrLeft = errors.New("the member has left")
	// ErrLeaseEnding is the [context.Cause] with which a primary is stopped when its lease was not
	// renewed in time.
	ErrLeaseEnding = errors.New("the member's lease is about to end")
	// ErrHandover is the cause with which a primary is stopped when it is asked to hand over.
	ErrHandover = errors.New("the role is being handed over")
	// ErrRoleLost is the cause with which a primary is stopped when its grant or epoch is over.
	ErrRoleLost = errors.New("the role is lost")
)
