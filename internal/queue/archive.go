package queue

import (
	"strings"
	"time"
)

// ArchiveFields gives the arguments that archiveTask in lua/ending.lua reads. The days and lifetimes are asynq's.
func ArchiveFields(now time.Time) []any {
	const keptDays = 90
	return []any{
		"archivedAt", now.Unix(), "tooOldAt", now.AddDate(0, 0, -keptDays).Unix(),
		"today", now.UTC().Format(time.DateOnly), "todayExpiresAt", now.Add(keptDays * 24 * time.Hour).Unix(),
	}
}

// ShortReason gives as much of a task's error as a batch or a schedule keeps.
func ShortReason(text string) string {
	const mostBytes = 1024
	return strings.ToValidUTF8(text[:min(len(text), mostBytes)], "")
}
