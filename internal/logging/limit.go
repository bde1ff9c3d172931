package logging

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// A message is written at most maxLines times in a window.
	maxLines = 50
	window   = time.Second
	// Beyond maxMessages different messages in a window, the rest count as one, otherMessages.
	maxMessages   = 256
	otherMessages = "(others)"
)

// A limited handler shares its budget with all handlers derived from it.
type limited struct {
	slog.Handler
	budget *budget
}

func limit(h slog.Handler) slog.Handler {
	return limited{h, &budget{root: h, tallies: map[string]*tally{}}}
}

func (h limited) Handle(ctx context.Context, r slog.Record) error {
	if !h.budget.allow(r.Message, r.Level, time.Now()) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{h.Handler.WithAttrs(attrs), h.budget}
}

func (h limited) WithGroup(name string) slog.Handler {
	return limited{h.Handler.WithGroup(name), h.budget}
}

type budget struct {
	root slog.Handler

	mu      sync.Mutex
	ends    time.Time
	tallies map[string]*tally
}

// A tally counts the records of one message in one window.
type tally struct{ records int }

func (b *budget) allow(message string, level slog.Level, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !now.Before(b.ends) {
		b.ends = now.Add(window)
		clear(b.tallies)
	}
	if b.tallies[message] == nil && len(b.tallies) >= maxMessages {
		message = otherMessages
	}
	t := b.tallies[message]
	if t == nil {
		t = new(tally)
		b.tallies[message] = t
	}
	t.records++
	if t.records == maxLines+1 {
		// A timer, because no later record need come to report the end of a storm.
		time.AfterFunc(b.ends.Sub(now), func() { b.report(message, level, t) })
	}
	return t.records <= maxLines
}

func (b *budget) report(message string, level slog.Level, t *tally) {
	b.mu.Lock()
	dropped := t.records - maxLines
	b.mu.Unlock()
	slog.New(b.root).Log(context.Background(), level, "log lines dropped", "message", message, "dropped", dropped)
}
