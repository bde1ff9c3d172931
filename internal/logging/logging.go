// Package logging makes a node's logger: text or JSON, one line for each record, and a bounded
// number of lines for each message, so that a storm of one kind hides nothing else and cannot
// fill a disk. What is left out is counted and reported.
package logging

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
)

var levels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

// New returns a logger that writes to w. The format is text or json, and the level debug, info,
// warn or error, in any case.
func New(w io.Writer, format, level string) (*slog.Logger, error) {
	least, ok := levels[strings.ToLower(strings.TrimSpace(level))]
	if !ok {
		return nil, fmt.Errorf("the log level %q is unknown; use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: least}
	switch strings.ToLower(strings.TrimSpace(format)) {
	case "text":
		return slog.New(limit(slog.NewTextHandler(w, options))), nil
	case "json":
		options.ReplaceAttr = spellDuration
		return slog.New(limit(slog.NewJSONHandler(w, options))), nil
	}
	return nil, fmt.Errorf("the log format %q is unknown; use text or json", format)
}

// spellDuration writes 1.5s where slog's JSON would write a bare count of nanoseconds.
func spellDuration(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		a.Value = slog.StringValue(a.Value.Duration().String())
	}
	return a
}
