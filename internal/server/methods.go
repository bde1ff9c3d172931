package server

import (
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/rollcall/rollcall/internal/auth"
	peerpb "github.com/rollcall/rollcall/proto/rollcall/peer/v1"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	// maxWait is the longest that a caller may ask a node to hold a request.
	maxWait = 5 * time.Minute
	// rpcPattern is the HTTP pattern under which the RPCs are served.
	rpcPattern = "/v1/"
	// voterChangeTime bounds a change of voters, which includes copying the state.
	voterChangeTime = 30 * time.Minute
)

// A policy says who may use an RPC or an HTTP path, and how the node treats it.
type policy struct {
	// needs is the least access that a caller must have. If it is left out, nobody may call.
	needs auth.Level
	// vital: it keeps members alive or lets an operator act, and goes on when other work is shed.
	vital bool
	// held: it waits for news, and so counts as a stream and not as work.
	held bool
	// direct: a unary method that the node called serves itself, and that no Batch carries.
	direct bool
	// patience replaces --request-timeout as the bound on the call.
	patience time.Duration
	// bulky: its response may be large, so that few may be in flight on one stream.
	bulky bool
	// quick: a short read of the record. Those of one Batch message share a goroutine and a barrier.
	quick bool
}

var (
	open        = policy{needs: auth.Anyone, vital: true, direct: true}
	read        = policy{needs: auth.Reader}
	lookup      = policy{needs: auth.Reader, quick: true}
	list        = policy{needs: auth.Reader, bulky: true}
	write       = policy{needs: auth.Admin, vital: true}
	memberWrite = policy{needs: auth.Member}
)

// policies has a row for each RPC, and for each HTTP path by its http.ServeMux pattern. What has no
// row is refused to everyone, with or without TLS.
var policies = map[string]policy{
	pb.Cluster_GetLeader_FullMethodName:       {needs: auth.Reader, vital: true, held: true, patience: maxWait + time.Minute},
	pb.Cluster_DescribeQuorum_FullMethodName:  read,
	pb.Cluster_GetStatus_FullMethodName:       read,
	pb.Cluster_GetRevision_FullMethodName:     lookup,
	pb.Cluster_ListMembers_FullMethodName:     list,
	pb.Cluster_GetMember_FullMethodName:       lookup,
	pb.Cluster_ListEndpoints_FullMethodName:   list,
	pb.Cluster_ListEvents_FullMethodName:      list,
	pb.Cluster_ListItems_FullMethodName:       list,
	pb.Cluster_ListRoles_FullMethodName:       list,
	pb.Cluster_GetRole_FullMethodName:         lookup,
	pb.Cluster_CheckToken_FullMethodName:      lookup,
	pb.Cluster_ListLinks_FullMethodName:       read,
	pb.Cluster_TranslateCursor_FullMethodName: read,
	pb.Cluster_Poll_FullMethodName:            {needs: auth.Reader, held: true, bulky: true, patience: maxWait + time.Minute},
	pb.Cluster_Fetch_FullMethodName:           {needs: auth.Reader, bulky: true},
	pb.Cluster_Batch_FullMethodName:           {needs: auth.Reader, vital: true}, // Each call in it is checked by its own row.

	pb.Members_Register_FullMethodName:    memberWrite,
	pb.Members_Heartbeat_FullMethodName:   {needs: auth.Member, vital: true},
	pb.Members_Session_FullMethodName:     {needs: auth.Member, vital: true},
	pb.Members_Announce_FullMethodName:    memberWrite,
	pb.Members_Campaign_FullMethodName:    memberWrite,
	pb.Members_Resign_FullMethodName:      memberWrite,
	pb.Members_SetRoleData_FullMethodName: memberWrite,
	pb.Members_SetReady_FullMethodName:    memberWrite,
	pb.Members_Drain_FullMethodName:       memberWrite,
	pb.Members_Leave_FullMethodName:       memberWrite,

	pb.Admin_AddVoter_FullMethodName:           {needs: auth.Admin, vital: true, patience: voterChangeTime},
	pb.Admin_RemoveVoter_FullMethodName:        {needs: auth.Admin, vital: true, patience: time.Minute},
	pb.Admin_TransferLeadership_FullMethodName: {needs: auth.Admin, vital: true, patience: time.Minute},
	pb.Admin_SafeToStop_FullMethodName:         read,
	pb.Admin_SetLink_FullMethodName:            {needs: auth.Admin, vital: true, patience: 10 * time.Second},
	pb.Admin_RemoveLink_FullMethodName:         write,
	pb.Admin_DrainMember_FullMethodName:        write,
	pb.Admin_EvictMember_FullMethodName:        write,
	pb.Admin_HandoverRole_FullMethodName:       write,
	pb.Admin_RebalanceRoles_FullMethodName:     {needs: auth.Admin, vital: true, patience: time.Minute},
	pb.Admin_OverwriteRoleData_FullMethodName:  write,
	pb.Admin_RemoveRole_FullMethodName:         write,
	pb.Admin_Backup_FullMethodName:             {needs: auth.Admin, vital: true},
	pb.Admin_CreateToken_FullMethodName:        write,
	pb.Admin_ListTokens_FullMethodName:         {needs: auth.Admin, vital: true, bulky: true},
	pb.Admin_RevokeToken_FullMethodName:        write,

	peerpb.Quorum_CheckIn_FullMethodName: {needs: auth.Node, vital: true},
	peerpb.Quorum_Greet_FullMethodName:   {needs: auth.Node, vital: true, direct: true},
	peerpb.Raft_Exchange_FullMethodName:  {needs: auth.Node, vital: true},

	healthpb.Health_Check_FullMethodName:                                 open,
	healthpb.Health_List_FullMethodName:                                  open,
	healthpb.Health_Watch_FullMethodName:                                 {needs: auth.Reader},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    {needs: auth.Reader},
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: {needs: auth.Reader},

	// The RPCs that a path calls are checked by their own rows as well.
	rpcPattern:               {needs: auth.Reader},
	"GET /v1/changes":        {needs: auth.Reader, bulky: true},
	"/v1/prometheus/targets": {needs: auth.Reader},
	"/v1/admin/backup":       {needs: auth.Admin, vital: true},
	"/clusterStatus":         {needs: auth.Reader},
	"/heartbeat":             {needs: auth.Member, vital: true},
	"/lag":                   {needs: auth.Member, vital: true},
	"GET /metrics":           {needs: auth.Reader, vital: true},
	"/debug/pprof/":          {needs: auth.Admin, vital: true},
	"/debug/pprof/profile":   {needs: auth.Admin, vital: true},
	"/debug/pprof/symbol":    {needs: auth.Admin, vital: true},
	"/debug/pprof/trace":     {needs: auth.Admin, vital: true},
	"GET /healthcheck":       open,
	"GET /livez":             open,
	"GET /readyz":            open,
	"/":                      open, // The dashboard's static files.
	"/openapi.json":          open,
	"":                       open, // No pattern matches, and the answer is 404 or 405.
}
