package server

import (
	"time"

	peerpb "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// maxWait is the longest that a caller may ask a node to hold a request.
	maxWait = 5 * time.Minute
	// voterChangeTime bounds a change of voters, which includes copying the state.
	voterChangeTime = 30 * time.Minute
)

// A policy says how the router treats a unary method.
type policy struct {
	// writes: it changes something, so that its outcome can be unknown.
	writes bool
	// repeatable: it may be sent again when its outcome is unknown. So may any numbered write.
	repeatable bool
	// patience replaces --request-timeout as the bound on the call.
	patience time.Duration
	// bulky: its response may be large, so that few may be in flight on one stream.
	bulky bool
}

var (
	read = policy{repeatable: true}
	list = policy{repeatable: true, bulky: true}
	// A write is repeated only if it is numbered, or surely did not happen.
	write = policy{writes: true}
)

// policies has a row for each public unary method, and for the peers' that are forwarded.
var policies = map[string]policy{
	pb.Cluster_GetLeader_FullMethodName:      {repeatable: true, patience: maxWait + time.Minute},
	pb.Cluster_DescribeQuorum_FullMethodName: read,
	pb.Cluster_GetStatus_FullMethodName:      read,
	pb.Cluster_GetRevision_FullMethodName:    read,
	pb.Cluster_ListMembers_FullMethodName:    list,
	pb.Cluster_GetMember_FullMethodName:      read,
	pb.Cluster_ListEndpoints_FullMethodName:  list,
	pb.Cluster_ListEvents_FullMethodName:     list,
	pb.Cluster_ListItems_FullMethodName:      list,
	pb.Cluster_ListRoles_FullMethodName:      list,
	pb.Cluster_GetRole_FullMethodName:        read,
	pb.Cluster_CheckToken_FullMethodName:     read,
	pb.Cluster_Poll_FullMethodName:           {repeatable: true, bulky: true, patience: maxWait + time.Minute},

	pb.Members_Register_FullMethodName:    {writes: true, repeatable: true},
	pb.Members_Heartbeat_FullMethodName:   {repeatable: true},
	pb.Members_Announce_FullMethodName:    write,
	pb.Members_Campaign_FullMethodName:    write,
	pb.Members_Resign_FullMethodName:      write,
	pb.Members_SetRoleData_FullMethodName: write,
	pb.Members_SetReady_FullMethodName:    write,
	pb.Members_Drain_FullMethodName:       write,
	pb.Members_Leave_FullMethodName:       write,

	pb.Admin_AddVoter_FullMethodName:           {writes: true, repeatable: true, patience: voterChangeTime},
	pb.Admin_RemoveVoter_FullMethodName:        {writes: true, repeatable: true, patience: time.Minute},
	pb.Admin_TransferLeadership_FullMethodName: {writes: true, patience: time.Minute},
	pb.Admin_SafeToStop_FullMethodName:         read,
	pb.Admin_DrainMember_FullMethodName:        write,
	pb.Admin_EvictMember_FullMethodName:        write,
	pb.Admin_HandoverRole_FullMethodName:       write,
	pb.Admin_RebalanceRoles_FullMethodName:     {writes: true, patience: time.Minute},
	pb.Admin_OverwriteRoleData_FullMethodName:  write,
	pb.Admin_RemoveRole_FullMethodName:         write,

	peerpb.Quorum_CheckIn_FullMethodName: {repeatable: true},
}
