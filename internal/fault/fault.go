// Package fault is the one table of Rollcall's errors. It turns them into gRPC statuses and back,
// so that errors.Is(err, fault.StaleEpoch) means the same in a server and in a client.
package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A Reason is the machine-readable cause of an error, and a target for errors.Is.
type Reason string

// The reasons. Each has a row in the table below.
const (
	Invalid          Reason = "INVALID_ARGUMENT"
	TooLarge         Reason = "TOO_LARGE"
	NotFound         Reason = "NOT_FOUND"
	Conflict         Reason = "CONFLICT"
	IDInUse          Reason = "ID_IN_USE"
	StaleEpoch       Reason = "STALE_EPOCH"
	WrongIncarnation Reason = "WRONG_INCARNATION"
	Evicted          Reason = "EVICTED"
	StaleSequence    Reason = "STALE_SEQUENCE"
	StaleToken       Reason = "STALE_TOKEN"
	WrongCluster     Reason = "WRONG_CLUSTER"
	PageExpired      Reason = "PAGE_EXPIRED"
	Full             Reason = "CLUSTER_FULL"
	Unauthenticated  Reason = "UNAUTHENTICATED"
	Denied           Reason = "PERMISSION_DENIED"
	Busy             Reason = "BUSY"
	Restoring        Reason = "RESTORING"
	NoMirror         Reason = "NO_MIRROR"
	NotLeader        Reason = "NOT_LEADER"
	NoQuorum         Reason = "NO_QUORUM"
	Behind           Reason = "NODE_BEHIND"
	Unreachable      Reason = "UNREACHABLE"
	UnknownOutcome   Reason = "UNKNOWN_OUTCOME"
	Timeout          Reason = "TIMEOUT"
	Canceled         Reason = "CANCELED"
	Internal         Reason = "INTERNAL"
)

type traits struct {
	code codes.Code
	// passing: the same call may well succeed later, or on another node.
	passing bool
	// unsure: a write that ended so may have happened.
	unsure bool
}

var table = map[Reason]traits{
	Invalid:          {code: codes.InvalidArgument},
	TooLarge:         {code: codes.InvalidArgument},
	NotFound:         {code: codes.NotFound},
	Conflict:         {code: codes.FailedPrecondition},
	IDInUse:          {code: codes.AlreadyExists},
	StaleEpoch:       {code: codes.FailedPrecondition},
	WrongIncarnation: {code: codes.PermissionDenied},
	Evicted:          {code: codes.FailedPrecondition},
	StaleSequence:    {code: codes.FailedPrecondition},
	StaleToken:       {code: codes.FailedPrecondition},
	WrongCluster:     {code: codes.FailedPrecondition},
	PageExpired:      {code: codes.Aborted},
	Full:             {code: codes.ResourceExhausted},
	Unauthenticated:  {code: codes.Unauthenticated},
	Denied:           {code: codes.PermissionDenied},
	Busy:             {code: codes.ResourceExhausted, passing: true},
	Restoring:        {code: codes.Unavailable, passing: true},
	NoMirror:         {code: codes.Unavailable, passing: true},
	NotLeader:        {code: codes.Unavailable, passing: true},
	NoQuorum:         {code: codes.Unavailable, passing: true},
	Behind:           {code: codes.Unavailable, passing: true},
	Unreachable:      {code: codes.Unavailable, passing: true},
	UnknownOutcome:   {code: codes.Unavailable, passing: true, unsure: true},
	Timeout:          {code: codes.DeadlineExceeded, passing: true, unsure: true},
	Canceled:         {code: codes.Canceled, unsure: true},
	Internal:         {code: codes.Internal, unsure: true},
}

// foreign names the statuses that gRPC itself, or a proxy, makes.
var foreign = map[codes.Code]Reason{
	codes.Unavailable:       UnknownOutcome,
	codes.DeadlineExceeded:  Timeout,
	codes.Canceled:          Canceled,
	codes.ResourceExhausted: TooLarge,
	codes.InvalidArgument:   Invalid,
	codes.NotFound:          NotFound,
	codes.Unauthenticated:   Unauthenticated,
	codes.PermissionDenied:  Denied,
}

const domain = "rollcall"

func (r Reason) Error() string { return string(r) }

// Errorf makes an error with this reason. The message should name the cause and the remedy.
func (r Reason) Errorf(format string, args ...any) *Error {
	return &Error{Reason: r, Message: fmt.Sprintf(format, args...)}
}

// An Error is a refusal or failure with all that a caller needs to act on it.
type Error struct {
	Reason  Reason
	Message string
	// Leader is the leader, when the node that answered knew it.
	Leader *pb.LeaderHint
	// RetryAfter, if not zero, is how long the cause is expected to last.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Is matches the error's reason, and the context error that a reason stands for.
func (e *Error) Is(target error) bool {
	return target == error(e.Reason) ||
		e.Reason == Timeout && target == context.DeadlineExceeded ||
		e.Reason == Canceled && target == context.Canceled
}

// After returns e with a retry hint.
func (e *Error) After(d time.Duration) *Error {
	e.RetryAfter = d
	return e
}

// Passing reports whether the same call may well succeed later, or on another node. A write may
// be sent again only if it is also NotApplied, or idempotent, or numbered.
func (e *Error) Passing() bool { return table[e.Reason].passing }

// NotApplied reports whether a write that ended with this error surely did not happen.
func (e *Error) NotApplied() bool {
	t, known := table[e.Reason]
	return known && !t.unsure
}

// GRPCStatus lets gRPC send the error, with a google.rpc.ErrorInfo.
func (e *Error) GRPCStatus() *status.Status {
	info := &errdetails.ErrorInfo{Reason: string(e.Reason), Domain: domain,
		Metadata: map[string]string{"notApplied": strconv.FormatBool(e.NotApplied())}}
	if l := e.Leader; l != nil {
		info.Metadata["leaderId"] = strconv.Itoa(int(l.LeaderId))
		info.Metadata["leaderAddress"] = l.Address
		info.Metadata["term"] = strconv.FormatUint(l.Term, 10)
	}
	details := []protoadapt.MessageV1{info}
	if e.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(e.RetryAfter)})
	}
	plain := status.New(cmp.Or(table[e.Reason].code, codes.Unknown), e.Message)
	if full, err := plain.WithDetails(details...); err == nil {
		return full
	}
	return plain
}

// From returns any error as an *Error: one of ours, a gRPC status, or a context's. It returns
// nil for nil.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		if error(e) != err { //nolint:errorlint // Only a wrapped error has more to say.
			return &Error{Reason: e.Reason, Message: err.Error(), Leader: e.Leader, RetryAfter: e.RetryAfter}
		}
		return e
	}
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	e := &Error{Reason: Internal, Message: s.Message()}
	if reason, ok := foreign[s.Code()]; ok {
		e.Reason = reason
	}
	for _, detail := range s.Details() {
		switch d := detail.(type) {
		case *errdetails.RetryInfo:
			e.RetryAfter = d.RetryDelay.AsDuration()
		case *errdetails.ErrorInfo:
			if d.Domain == domain {
				e.Reason, e.Leader = Reason(d.Reason), leaderIn(d.Metadata)
			}
		}
	}
	return e
}

func leaderIn(metadata map[string]string) *pb.LeaderHint {
	id, idErr := strconv.ParseInt(metadata["leaderId"], 10, 32)
	term, termErr := strconv.ParseUint(metadata["term"], 10, 64)
	if idErr != nil || termErr != nil {
		return nil
	}
	return &pb.LeaderHint{LeaderId: int32(id), Term: term, Address: metadata["leaderAddress"]}
}
