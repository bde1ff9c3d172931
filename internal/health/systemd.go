package health

import (
	"context"
	"fmt"
	"net"
	"time"
)

// NotifySystemd tells systemd, at the socket that NOTIFY_SOCKET names, what the node waits for
// and then that it is ready. It returns once it has, or when ctx ends.
func (c *Checker) NotifySystemd(ctx context.Context, socket string) error {
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return fmt.Errorf("reaching systemd: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	var told string
	c.watch(ctx, func(report *Report) bool {
		notice := "STATUS=" + readiness(report)
		if report.Ready {
			notice = "READY=1\nSTATUS="
		}
		if notice != told {
			told = notice
			_, err = conn.Write([]byte(notice))
		}
		return err == nil && !report.Ready
	})
	return err
}
