package rpc

import (
	peerpb "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// An effect is what a unary call does to the record.
type effect int

const (
	// once is a write that may do more if it is sent twice. It is the effect of a call with no row.
	once effect = iota
	// idempotent is a write that does no more if it is sent twice.
	idempotent
	// none is the effect of a call whose outcome is never in doubt, since it changes nothing.
	none
)

// effects is read by the client and by the nodes that forward a call, so that they resend alike.
var effects = map[string]effect{
	pb.Cluster_GetLeader_FullMethodName:       none,
	pb.Cluster_DescribeQuorum_FullMethodName:  none,
	pb.Cluster_GetStatus_FullMethodName:       none,
	pb.Cluster_GetRevision_FullMethodName:     none,
	pb.Cluster_ListMembers_FullMethodName:     none,
	pb.Cluster_GetMember_FullMethodName:       none,
	pb.Cluster_ListEndpoints_FullMethodName:   none,
	pb.Cluster_ListEvents_FullMethodName:      none,
	pb.Cluster_ListItems_FullMethodName:       none,
	pb.Cluster_ListRoles_FullMethodName:       none,
	pb.Cluster_GetRole_FullMethodName:         none,
	pb.Cluster_CheckToken_FullMethodName:      none,
	pb.Cluster_ListLinks_FullMethodName:       none,
	pb.Cluster_TranslateCursor_FullMethodName: none,
	pb.Cluster_Poll_FullMethodName:            none,
	pb.Members_Heartbeat_FullMethodName:       none,
	pb.Admin_SafeToStop_FullMethodName:        none,
	pb.Admin_ListTokens_FullMethodName:        none,
	peerpb.Quorum_CheckIn_FullMethodName:      none,

	pb.Members_Register_FullMethodName:  idempotent,
	pb.Admin_AddVoter_FullMethodName:    idempotent,
	pb.Admin_RemoveVoter_FullMethodName: idempotent,
	pb.Admin_SetLink_FullMethodName:     idempotent,
}

// Writes reports whether a unary method changes something, so that its outcome can be unknown.
func Writes(method string) bool { return effects[method] != none }

// Repeatable reports whether sending a unary call twice does no more than sending it once. Beside
// the methods for which that always holds, it holds for a write that names what it acts on.
func Repeatable(method string, request any) bool {
	switch request := request.(type) {
	case *pb.TransferLeadershipRequest:
		return request.Id != nil
	case *pb.EvictMemberRequest:
		return request.Epoch != 0
	case interface{ GetSequence() uint64 }:
		if request.GetSequence() != 0 {
			return true
		}
	}
	return effects[method] != once
}
