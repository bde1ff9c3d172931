package server

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"slices"

	"google.golang.org/grpc"

	"github.com/rollcall/rollcall/internal/backup"
	"github.com/rollcall/rollcall/internal/fault"
	"github.com/rollcall/rollcall/internal/rpc"
	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

const (
	backupPartBytes = 256 << 10
	// maxBackups bounds the old states that slow readers of backups keep in memory.
	maxBackups = 4
)

func (s *adminService) Backup(_ *pb.BackupRequest, stream pb.Admin_BackupServer) error {
	n := s.node
	defer n.backups.Add(-1)
	if n.backups.Add(1) > maxBackups {
		return fault.Busy.Errorf("node %d is sending %d backups already; try again when one is done", n.settings.NodeID, maxBackups)
	}
	parts := bufio.NewWriterSize(partWriter{stream}, backupPartBytes)
	err := n.writeBackup(stream.Context(), parts)
	if err == nil {
		err = parts.Flush()
	}
	return n.explain(err)
}

func (n *node) writeBackup(ctx context.Context, w io.Writer) error {
	confirming, cancel := context.WithTimeout(ctx, n.settings.RequestTimeout)
	defer cancel()
	r, _, err := n.readable(confirming, false)
	if err != nil {
		return err
	}
	if r.copy != nil { // An observer's copy lacks what only voters know.
		return backup.Fetch(ctx, pb.NewAdminClient(r.copy.upstream.Conn()), w)
	}
	state, snapshot := n.replica.Capture()
	n.log.Info("sending a backup", "revision", state.Revision(), "actor", rpc.OriginOf(ctx).Actor)
	return backup.Write(w, backup.Describe(r.ClusterID, state), snapshot)
}

// A partWriter sends what it is given as messages of bounded size.
type partWriter struct{ stream pb.Admin_BackupServer }

func (w partWriter) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, backupPartBytes) {
		if err := w.stream.Send(&pb.BackupResponse{Data: bytes.Clone(part)}); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// backup runs Admin.Backup for a caller over HTTP, under the rules of any other stream.
func (r *router) backup(ctx context.Context, w io.Writer) (err error) {
	info := &grpc.StreamServerInfo{FullMethod: pb.Admin_Backup_FullMethodName, IsServerStream: true}
	ctx = visitOf(ctx).withActor(ctx)
	defer func() { r.node.audit(ctx, "Backup", err) }()
	return r.interceptStream(nil, fileStream{ctx: ctx, w: w}, info, func(_ any, stream grpc.ServerStream) error {
		return (&adminService{node: r.node}).Backup(nil, &grpc.GenericServerStream[pb.BackupRequest, pb.BackupResponse]{ServerStream: stream})
	})
}

// A fileStream is as much of a server stream as a backup uses.
type fileStream struct {
	grpc.ServerStream
	ctx context.Context
	w   io.Writer
}

func (s fileStream) Context() context.Context { return s.ctx }

func (s fileStream) SendMsg(m any) error {
	_, err := s.w.Write(m.(*pb.BackupResponse).Data)
	return err
}
