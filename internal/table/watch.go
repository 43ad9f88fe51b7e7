package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"
)

const (
	lookEvery = 250 * time.Millisecond
	// A file is read once it has stood still for this long, since it may be half written until then.
	stillFor = time.Second
)

// watch is what the latest look at a file showed.
type watch struct {
	seen  fs.FileInfo // nil if the file was missing
	since time.Time
	// replaced means that it came in another file's place at one stroke, as by a rename.
	replaced bool
	// settled means that this state of the file has been taken or refused, and warned that the log has the refusal.
	settled, warned bool
}

// Watch follows the file until ctx ends. It may run several times at once, and each change is still read and logged once.
func (f *File) Watch(ctx context.Context, log *slog.Logger) {
	for tick := time.Tick(lookEvery); ; {
		select {
		case <-tick:
			f.look(log)
		case <-ctx.Done():
			return
		}
	}
}

func (f *File) look(log *slog.Logger) {
	if !f.mu.TryLock() {
		return
	}
	defer f.mu.Unlock()
	if f.hasMoved() || f.watch.settled || time.Since(f.watch.since) < stillFor {
		return
	}
	next, _, err := read(f.path)
	if err == nil {
		err = f.accept(next)
	}
	if f.hasMoved() {
		return
	}
	// The right to read a file can come back with no sign on the file itself.
	f.watch.settled = !errors.As(err, new(*fs.PathError))
	if err == nil {
		f.current.Store(next)
		log.Info("read the lookup file again", "file", f.path, "rows", len(next.rows))
	} else if !f.watch.warned {
		f.watch.warned = true
		log.Error("the lookup file was not read again, and its last good rows stay in force", "error", err)
	}
}

// hasMoved follows links, so it sees one that now leads to another file.
func (f *File) hasMoved() bool {
	before := f.watch.seen
	now, _ := os.Stat(f.path) // read reports the error
	if now == nil && before == nil || os.SameFile(now, before) && now.Size() == before.Size() && now.ModTime().Equal(before.ModTime()) {
		return false
	}
	f.watch = watch{seen: now, since: time.Now(), replaced: before != nil && !os.SameFile(now, before)}
	return true
}

func (f *File) accept(next *version) error {
	if err := checkWhole(f.current.Load(), next, f.watch.replaced); err != nil {
		return fmt.Errorf("%s may be half written: %w", f.path, err)
	}
	for _, view := range f.views {
		if err := view.accept(next); err != nil {
			return err
		}
	}
	return nil
}

// checkWhole spots what a writer leaves that stalls or dies. Half of a host's name may be another's host.
func checkWhole(old, next *version, replaced bool) error {
	if len(next.rows) == 0 {
		if len(old.rows) > 0 {
			return errors.New("it has no rows")
		}
		return nil
	}
	last, end := next.rows[len(next.rows)-1], len(next.header.Text)-1
	var was string
	if i, known := old.byKey[last.cell(next.keyAt)]; known {
		was = old.rows[i].cell(end)
	}
	// A writer that removes the file and then makes it anew can look like a rename.
	if is := last.cell(end); !next.endsLine && is != was && (!replaced || strings.HasPrefix(was, is)) {
		return fmt.Errorf("the last cell of line %d has changed, and no line break follows it; end the line if it is whole", last.number)
	}
	return nil
}
