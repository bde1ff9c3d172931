package raftnode

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// libraryLogger passes the library's messages on at debug level. It calls
// routine events errors, and the node logs changes of state in its own words.
func libraryLogger(log *slog.Logger) hclog.Logger {
	l := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	l.RegisterSink(debugSink{log})
	return l
}

type debugSink struct{ log *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	if !s.log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	s.log.Debug(message, each(args, func(arg any) any {
		if f, ok := arg.(hclog.Format); ok && len(f) > 0 {
			return fmt.Sprintf(fmt.Sprint(f[0]), f[1:]...)
		}
		return fmt.Sprint(arg)
	})...)
}
