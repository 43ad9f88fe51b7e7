package sim

import (
	"context"
	"log/slog"
	"time"
)

// complaintLog puts one process's warnings and errors in the history, for as long as it lives.
type complaintLog struct {
	history *History
	link    *link
}

func (f *Fleet) loggerOf(l *link) *slog.Logger { return slog.New(complaintLog{f.history, l}) }

func (c complaintLog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && !c.link.isDead()
}

func (c complaintLog) WithAttrs([]slog.Attr) slog.Handler { return c }
func (c complaintLog) WithGroup(string) slog.Handler      { return c }

func (c complaintLog) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	for attr := range r.Attrs {
		text += " " + attr.String()
	}
	c.history.record(func(now time.Duration) { c.history.Complaints = append(c.history.Complaints, Complaint{now, text}) })
	return nil
}
