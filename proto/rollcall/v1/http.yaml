# The HTTP route of each unary RPC. "make proto" turns it into internal/httpapi/gateway.
type: google.api.Service
config_version: 3

http:
  rules:
    - selector: rollcall.v1.Cluster.GetLeader
      get: /v1/leader
    - selector: rollcall.v1.Cluster.DescribeQuorum
      get: /v1/quorum
    - selector: rollcall.v1.Cluster.GetStatus
      get: /v1/status
    - selector: rollcall.v1.Cluster.GetRevision
      get: /v1/revision
    - selector: rollcall.v1.Cluster.ListMembers
      get: /v1/members
    - selector: rollcall.v1.Cluster.GetMember
      get: /v1/members/{id}
    - selector: rollcall.v1.Cluster.ListEndpoints
      get: /v1/endpoints/{group}
    - selector: rollcall.v1.Cluster.ListEvents
      get: /v1/events
    - selector: rollcall.v1.Cluster.ListItems
      get: /v1/items
    - selector: rollcall.v1.Cluster.ListRoles
      get: /v1/roles
    - selector: rollcall.v1.Cluster.GetRole
      get: /v1/roles/{name}
    - selector: rollcall.v1.Cluster.CheckToken
      get: /v1/roles/{role}/check-token
    - selector: rollcall.v1.Cluster.ListLinks
      get: /v1/links
    - selector: rollcall.v1.Cluster.TranslateCursor
      get: /v1/links/{link}/translate
    - selector: rollcall.v1.Cluster.Poll
      get: /v1/changes
    - selector: rollcall.v1.Members.Register
      post: /v1/members
      body: "*"
    - selector: rollcall.v1.Members.Heartbeat
      post: /v1/members/{id}/heartbeat
      body: "*"
    - selector: rollcall.v1.Members.Announce
      post: /v1/members/{id}/items
      body: "*"
    - selector: rollcall.v1.Members.Campaign
      post: /v1/members/{id}/campaign
      body: "*"
    - selector: rollcall.v1.Members.Resign
      post: /v1/members/{id}/resign
      body: "*"
    - selector: rollcall.v1.Members.SetRoleData
      post: /v1/members/{id}/role-data
      body: "*"
    - selector: rollcall.v1.Members.SetReady
      post: /v1/members/{id}/ready
      body: "*"
    - selector: rollcall.v1.Members.Drain
      post: /v1/members/{id}/drain
      body: "*"
    - selector: rollcall.v1.Members.Leave
      post: /v1/members/{id}/leave
      body: "*"
    - selector: rollcall.v1.Admin.CreateToken
      post: /v1/admin/tokens
      body: "*"
    - selector: rollcall.v1.Admin.ListTokens
      get: /v1/admin/tokens
    - selector: rollcall.v1.Admin.RevokeToken
      delete: /v1/admin/tokens/{name}
    - selector: rollcall.v1.Admin.AddVoter
      post: /v1/admin/voters/{id}
      body: "*"
    - selector: rollcall.v1.Admin.RemoveVoter
      delete: /v1/admin/voters/{id}
    - selector: rollcall.v1.Admin.SafeToStop
      get: /v1/admin/voters/{id}/safe-to-stop
    - selector: rollcall.v1.Admin.TransferLeadership
      post: /v1/admin/transfer-leadership
      body: "*"
    - selector: rollcall.v1.Admin.SetLink
      post: /v1/admin/links/{name}
      body: "*"
    - selector: rollcall.v1.Admin.RemoveLink
      delete: /v1/admin/links/{name}
    - selector: rollcall.v1.Admin.DrainMember
      post: /v1/admin/members/{id}/drain
      body: "*"
    - selector: rollcall.v1.Admin.EvictMember
      post: /v1/admin/members/{id}/evict
      body: "*"
    - selector: rollcall.v1.Admin.HandoverRole
      post: /v1/admin/roles/{role}/handover
      body: "*"
    - selector: rollcall.v1.Admin.OverwriteRoleData
      post: /v1/admin/roles/{role}/data
      body: "*"
    - selector: rollcall.v1.Admin.RemoveRole
      delete: /v1/admin/roles/{role}
    - selector: rollcall.v1.Admin.RebalanceRoles
      post: /v1/admin/rebalance-roles
      body: "*"
