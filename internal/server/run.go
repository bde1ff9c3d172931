package server

import (
	"context"
	"errors"
	"log/slog"

	"github.com/rollcall/rollcall/internal/config"
	"github.com/rollcall/rollcall/internal/quorum"
	"github.com/rollcall/rollcall/raftnode"
)

// Run serves until ctx ends or the node fails. If its cluster is restored or recovered, an observer
// that has no log to lose starts over in the new history; any other node stops.
func Run(ctx context.Context, settings config.Settings, log *slog.Logger) error {
	for {
		s, err := Start(settings, log)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return s.Close()
		case <-s.Done():
		}
		later, ok := errors.AsType[*quorum.LaterHistory](s.Err())
		if !ok || settings.BootstrapServers == "" {
			return s.Err()
		}
		if unbound, err := unbind(settings); err != nil || !unbound {
			return errors.Join(later, err)
		}
		log.Info("the cluster has been restored or recovered; joining its new history", "node", settings.NodeID, "via", later.Address)
		settings.ClusterID = later.ClusterID
		settings.BootstrapServers += "," + later.Address
	}
}

func unbind(settings config.Settings) (bool, error) {
	dir, err := raftnode.OpenDir(settings.DataDir, settings.NodeID)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	return raftnode.Unbind(dir)
}
