package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rollcall/rollcall/client"
)

const (
	group  = "sharded"
	shards = 8
)

func shardOf(key string) string { return fmt.Sprint("shard/", crc32.ChecksumIEEE([]byte(key))%shards) }

// serve runs a backend until ctx ends.
func serve(ctx context.Context, c *client.Client, listener net.Listener, id string, shardNumbers []string) error {
	server := grpc.NewServer()
	server.RegisterService(&storeService, id)
	go func() { _ = server.Serve(listener) }()
	defer server.GracefulStop()

	m, err := c.Join(ctx, client.Member{ID: id, Address: listener.Addr().String(), Group: group})
	if err != nil {
		return err
	}
	var items []client.Item
	for _, number := range shardNumbers {
		items = append(items, client.Item{Key: "shard/" + number})
	}
	if err := m.Announce(ctx, items...); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-m.Done():
		return m.Err()
	}
	// Leaving first sends callers elsewhere while the calls in flight finish.
	leaving, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return m.Leave(leaving)
}

// connect returns one connection to the whole group.
func connect(c *client.Client) (*grpc.ClientConn, error) {
	return grpc.NewClient("rollcall:///"+group, grpc.WithResolvers(c.Resolver()), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// lookUp calls a backend that serves the key's shard, and returns that backend's id.
func lookUp(ctx context.Context, conn *grpc.ClientConn, key string, options ...grpc.CallOption) (string, error) {
	var answer wrapperspb.StringValue
	err := conn.Invoke(client.ToKey(ctx, shardOf(key)), "/example.Store/LookUp", wrapperspb.String(key), &answer, options...)
	return answer.Value, err
}

// storeService is what protoc would generate for a service with one method. A backend answers with its id.
var storeService = grpc.ServiceDesc{ServiceName: "example.Store", HandlerType: (*any)(nil), Methods: []grpc.MethodDesc{{
	MethodName: "LookUp",
	Handler: func(id any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return wrapperspb.String(id.(string)), decode(new(wrapperspb.StringValue))
	},
}}}
