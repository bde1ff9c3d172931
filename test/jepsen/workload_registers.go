//go:build linux

package jepsen

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/client"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
	"github.com/rollcall/rollcall/test/jepsen/history"
)

const (
	registerWritePause = 200 * time.Millisecond
	registerReadPause  = 50 * time.Millisecond
)

// Registers are roles' data, written without a number, and read, on every node and through the Go client.
func init() {
	workloads = append(workloads, workload{kinds: []history.Kind{history.Write, history.Read}, start: func(r *run) {
		for name, body := range map[string]func(*process, grpc.ClientConnInterface){"writer": writeRegisters, "reader": readRegisters} {
			for _, n := range r.nodes {
				r.spawnAt(n, name, body)
			}
			r.spawn(name, func(p *process) {
				c := p.connect()
				defer c.Close()
				body(p, c.Conn())
			})
		}
	}})
}

func writeRegisters(p *process, conn grpc.ClientConnInterface) {
	p.every(registerWritePause, func() {
		_, _ = p.do(history.Op{Kind: history.Write, Key: p.key("register"), Value: p.value()}, func(ctx context.Context, op *history.Op) error {
			answer, err := pb.NewAdminClient(conn).OverwriteRoleData(ctx, &pb.OverwriteRoleDataRequest{Role: op.Key, Data: op.Value})
			op.Revision = answer.GetRevision()
			return err
		})
	})
}

func readRegisters(p *process, conn grpc.ClientConnInterface) {
	p.every(registerReadPause, func() { p.readRole(conn, p.key("register")) })
}

func (p *process) readRole(conn grpc.ClientConnInterface, name string) {
	_, _ = p.do(history.Op{Kind: history.Read, Key: name}, func(ctx context.Context, op *history.Op) error {
		role, err := pb.NewClusterClient(conn).GetRole(ctx, &pb.GetRoleRequest{Name: name})
		if op.Value = role.GetData(); errors.Is(refusal(err), client.ErrNotFound) {
			return nil
		}
		return err
	})
}
