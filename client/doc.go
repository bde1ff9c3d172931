// Package client is Rollcall's Go library. Joining, following and routing each take one call, and
// recover by themselves:
//
//	c, err := client.New("ctl-1:7400,ctl-2:7400,ctl-3:7400")
//	m, err := c.Join(ctx, client.Member{ID: "store-7", Address: "store-7:9000", Group: "store"})
//	err = m.Announce(ctx, client.Item{Key: "shard/12"})
//	err = m.Lead(ctx, "compactor", func(ctx context.Context, token uint64) error { ... })
//	v, err := c.View(ctx, client.Group("store"))
//	conn, err := grpc.NewClient("rollcall:///store", grpc.WithResolvers(c.Resolver()), ...)
//
// A member's lease is counted on this process's monotonic clock, and ends before the cluster can
// declare the member dead. A view never goes back, and keeps its contents while the controllers
// are away. A write whose outcome is unknown is sent again only if that cannot apply it twice.
//
// Everything here is safe for concurrent use. Messages that a View hands out are shared, and must
// not be modified. Match errors with [errors.Is] against the Err values.
package client
