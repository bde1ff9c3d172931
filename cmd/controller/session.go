package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/rollcall/rollcall/client"
	"github.com/rollcall/rollcall/internal/await"
	"github.com/rollcall/rollcall/internal/output"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// A session is what a client command works with. Calls through cluster and admin have the timeout.
type session struct {
	ctx     context.Context
	client  *client.Client
	cluster pb.ClusterClient
	admin   pb.AdminClient
	flags   *clientFlags
	json    bool
	stale   bool
	// link names the mirror that is read, if any.
	link string
}

func newSession(c *client.Client, flags *clientFlags, conn grpc.ClientConnInterface) *session {
	return &session{ctx: context.Background(), client: c, flags: flags, json: flags.format == "json",
		cluster: pb.NewClusterClient(conn), admin: pb.NewAdminClient(conn)}
}

// show writes an answer as JSON, or as the table that fill makes.
func (s *session) show(answer proto.Message, fill func(*output.Table)) error {
	s.noteAge(answer)
	if s.json {
		return output.JSON(os.Stdout, answer)
	}
	table := output.NewTable(os.Stdout)
	fill(table)
	return table.Flush()
}

// say writes an answer as JSON, or as a sentence.
func (s *session) say(answer proto.Message, format string, args ...any) error {
	return s.show(answer, func(t *output.Table) { t.Row(fmt.Sprintf(format, args...)) })
}

func (s *session) noteAge(answer proto.Message) {
	if aged, ok := answer.(interface{ GetAge() *durationpb.Duration }); ok && s.stale && !s.json && aged.GetAge() != nil {
		note("Stale read: the node last knew that it was current %s ago.", output.Span(aged.GetAge().AsDuration()))
	}
}

// wait runs long work with progress. It has --timeout if that was given, and else the usual limit.
func (s *session) wait(usual time.Duration, work func(context.Context, await.Waiter) error) error {
	if s.flags.set.Changed("timeout") {
		usual = s.flags.timeout
	}
	ctx, cancel := context.WithTimeout(s.ctx, usual)
	defer cancel()
	progress := output.NewProgress(os.Stderr)
	defer progress.Clear()
	return work(ctx, await.Waiter{Cluster: s.cluster, Progress: progress.Show})
}

// reach fails unless the cluster answers within the timeout. Commands that go on for ever call it
// first, so that a wrong address is an error and not a silence.
func (s *session) reach() error {
	_, err := s.cluster.GetLeader(s.ctx, &pb.GetLeaderRequest{})
	return err
}
