package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A plainConn writes and reads as a program without the Go client does, by unary gRPC or by HTTP.
type plainConn struct {
	*rollcallConn
	to   target
	grpc *grpc.ClientConn
	http *http.Client
}

func dialPlain(c *rollcallConn, to target) (conn, error) {
	direct, err := grpc.NewClient("passthrough:///"+to.Addresses[0], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		c.close()
		return nil, err
	}
	return plainConn{c, to, direct, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}}, nil
}

func (c plainConn) close() {
	c.rollcallConn.close()
	c.grpc.Close()
	c.http.CloseIdleConnections()
}

// call makes one RPC, for which verb and path are the HTTP form.
func (c plainConn) call(ctx context.Context, rpc, verb, path string, request, response proto.Message) (err error) {
	if c.to.via == viaGRPC {
		return c.grpc.Invoke(ctx, rpc, request, response)
	}
	var body []byte
	if verb == http.MethodPost {
		if body, err = protojson.Marshal(request); err != nil {
			return err
		}
	}
	if body, err = fetch(ctx, c.http, verb, "http://"+c.to.leaderHTTP+path, bytes.NewReader(body)); err != nil {
		return err
	}
	return protojson.Unmarshal(body, response)
}

// writer registers a member whose timeout outlasts the measure, so that it need not beat.
func (c plainConn) writer(ctx context.Context, o owner) (writeFunc, error) {
	id, key, incarnation, members := o.id(), o.key(0), rand.Text(), pb.NewMembersClient(c.Conn())
	registered, err := members.Register(ctx, &pb.RegisterRequest{Id: id, Group: o.set, Incarnation: incarnation, SessionTimeout: durationpb.New(longTimeout)})
	if err != nil {
		return nil, err
	}
	c.atClose(func(ctx context.Context) error {
		_, err := members.Leave(ctx, &pb.LeaveRequest{Id: id, Epoch: registered.Epoch, Incarnation: incarnation})
		return err
	})
	return func(ctx context.Context, value string) (int64, error) {
		var answer pb.AnnounceResponse
		err := c.call(ctx, pb.Members_Announce_FullMethodName, http.MethodPost, "/v1/members/"+id+"/items",
			&pb.AnnounceRequest{Id: id, Epoch: registered.Epoch, Incarnation: incarnation, Put: []*pb.Item{{Key: key, Value: value}}}, &answer)
		return int64(answer.Revision), err
	}, nil
}

func (c plainConn) reader(ctx context.Context, o owner, value string) (readFunc, error) {
	_, err := c.rollcallConn.reader(ctx, o, value)
	name := o.id()
	return func(ctx context.Context) (string, error) {
		var role pb.Role
		err := c.call(ctx, pb.Cluster_GetRole_FullMethodName, http.MethodGet, "/v1/roles/"+name, &pb.GetRoleRequest{Name: name}, &role)
		return role.Data, err
	}, err
}
