package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/outcome"
	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/program/statedir"
)

// stateJournalLife is how long the journal of a run with no output file is kept after its last change.
const stateJournalLife = 30 * 24 * time.Hour

// openJournal opens the run's journal, and keeps other commands from it. A dry run gets a copy.
func (r *batchRun) openJournal() error {
	path, err := r.journalPath()
	if err != nil {
		return err
	}
	if r.flags.DryRun {
		path, err = r.copyOf(path)
	} else {
		err = r.lock(path)
	}
	switch {
	case errors.Is(err, journal.ErrLocked) && r.output.path != "":
		return fmt.Errorf("another process is writing %s; wait for it to end", r.flags.Output)
	case errors.Is(err, journal.ErrLocked):
		return fmt.Errorf("another process is running %s; wait for it to end", r.in.name)
	case err != nil:
		return fmt.Errorf("no journal can be kept, so nothing was sent: %w", err)
	}
	if r.journal, err = journal.Open(path); err != nil {
		return err
	}
	r.onClose(r.journal.Close)
	return nil
}

func (s *session) lock(path string) error {
	unlock, err := journal.Lock(path)
	if err == nil {
		s.onClose(unlock)
	}
	return err
}

// journalPath is beside the output. With no output file, it is in the state folder, and named for the command.
func (r *batchRun) journalPath() (string, error) {
	if r.output.path != "" {
		return r.output.path + ".journal", nil
	}
	source := r.in.fingerprint
	if r.in.source != nil && r.flags.File != "-" {
		source = absolute(r.flags.File)
	}
	path, err := stateFile("batch", absolute(r.flags.Config), r.flags.Task, source, r.flags.idOr(""), fmt.Sprint(r.output.wantsReplies()))
	if err == nil && !r.flags.DryRun {
		removeOldJournals(filepath.Dir(path))
	}
	return path + ".journal", err
}

// stateFile gives a path in the state folder that belongs to these owners together.
func stateFile(kind string, owners ...string) (string, error) {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", owners))
	return statedir.File(fmt.Sprintf("%s-%x", kind, hash[:12]))
}

// absolute gives one name for a file, from whichever folder it is named. It follows links to folders
// and not a link to the file, which may be pointed at each new version of it.
func absolute(name string) string {
	dir, _ := filepath.Abs(filepath.Dir(name)) // the file has been read, so its folder can be found
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return filepath.Join(dir, filepath.Base(name))
}

// removeOldJournals does what it can. A journal that stays costs only room.
func removeOldJournals(dir string) {
	names, _ := fs.Glob(os.DirFS(dir), "batch-*.journal")
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < stateJournalLife {
			continue
		}
		if unlock, err := journal.Lock(path); err == nil {
			os.Remove(path)
			unlock()
		}
	}
}

// copyOf copies a file, if it exists, to a folder that goes with the session.
func (s *session) copyOf(path string) (string, error) {
	dir, err := os.MkdirTemp("", "sluice-")
	if err != nil {
		return "", err
	}
	s.onClose(func() { os.RemoveAll(dir) })
	name := filepath.Join(dir, filepath.Base(path))
	source, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return name, nil
	} else if err != nil {
		return "", err
	}
	defer source.Close()
	target, err := os.Create(name)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(target, source)
	return name, errors.Join(err, target.Close())
}

// takeUp carries on the run that the journal holds, or begins one, and opens the lines that are to run.
func (r *batchRun) takeUp(ctx context.Context) error {
	outputHash, err := r.output.checkOwn()
	// A batch that is named in Redis may have the answers that the file has.
	_, withRedis := r.store.(*redisStore)
	onTrial := errors.Is(err, errForeignOutput) && withRedis && r.flags.ID != nil && !r.flags.Restart
	if err != nil && !onTrial {
		return err
	}
	if n := r.journal.Damaged(); n > 0 {
		say("%s has records that are cut short or damaged (%d), as after a crash. The rest are kept.", r.journal.Path(), n)
	}
	old := r.journal.Old()
	upgrades := old != nil && old.Batch != "" && !r.flags.Restart
	if upgrades && (!strings.HasPrefix(old.Input, r.in.fingerprint) || old.Lines > len(r.lines)) {
		return fmt.Errorf("%s has an unfinished run of an earlier release, with other input or another task type; "+
			"give the same again to carry it on, or add --restart to discard it", r.flags.Output)
	}
	if err := r.store.prepare(ctx); err != nil {
		return err
	}
	switch {
	case upgrades:
		err = r.journal.Upgrade(idsOf(r.lines[:old.Lines]), outputHash)
	case r.flags.Restart || r.journal.Run() == "":
		err = r.journal.Begin(outputHash)
	}
	if err != nil {
		return err
	}
	if err := r.store.catchUp(ctx); err != nil {
		return err
	}
	if err := r.checkAnswersStay(); err != nil {
		return err
	}
	if onTrial {
		if err := r.output.adopt(); err != nil {
			return err
		}
	}
	for at := range r.wanted {
		l := &r.lines[at]
		state, inDoubt := r.journal.State(l.id), false
		if l.isRetry = state == journal.Failed || state == journal.Unknown; l.isRetry {
			o, err := r.journal.Outcome(l.id)
			if err != nil {
				return err
			}
			inDoubt = mayBeCarriedOut(o)
		}
		if l.open = state != journal.Done && (!inDoubt || r.flags.RetryUnknown); l.open {
			state = journal.Unfinished
		}
		r.tally[state]++
	}
	return nil
}

func mayBeCarriedOut(o journal.Outcome) bool {
	return o.State == journal.Unknown || outcome.MayBeCarriedOut(o.Error)
}

// checkAnswersStay refuses an input, or a config, that no longer asks for a request which has an answer.
func (r *batchRun) checkAnswersStay() error {
	answers, kept := r.journal.Answers(), 0
	for at := range r.lines {
		if r.journal.State(r.lines[at].id) == journal.Done {
			kept++
		}
	}
	if kept == answers {
		return nil
	}
	holder, cure := "the earlier run of this command", ""
	if r.output.path != "" {
		holder, cure = r.flags.Output, " choose another --output or"
	}
	return fmt.Errorf("%s has answers (%d of %d) to requests that this command no longer makes: a line was edited or removed, "+
		"or the task's method, URL, headers or body changed; undo that or, to call every line again,%s add --restart, which discards the answers",
		holder, answers-kept, answers, cure)
}

// checkBatchIsSpare is for a run whose batch in Redis cannot be found. A worker may have run the lines that waited in it.
func (r *batchRun) checkBatchIsSpare() error {
	id, queued := r.journal.Batch()
	var waiting int64
	for _, line := range queued {
		if r.journal.State(line) == journal.Unfinished {
			waiting++
		}
	}
	if waiting == 0 || r.flags.RetryUnknown || r.in.task.IsRepeatable() {
		return nil
	}
	return fmt.Errorf("this run left %s in batch %q, which is not in the config's Redis, and they may have been carried out; "+
		"name the Redis that has it, or add --retry-unknown to send them again", tasks(waiting), id)
}
