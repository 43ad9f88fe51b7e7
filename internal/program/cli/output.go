package cli

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/program/journal"
)

// A file is written afresh this often during a run, or less often if that would take a noticeable share of the time.
const refreshInterval = 5 * time.Second

var errForeignOutput = errors.New("exists, and no journal shows that this run wrote it; move it away or choose another --output, and every line is called")

// An output shows the journal's outcomes in the order of the input. A file is replaced whole,
// so that it never lacks an answer that it had. A stream gets each line once those before it have ended.
type output struct {
	run       *batchRun
	path      string   // of a file, with links resolved
	stream    *os.File // anything else; with no --output there is neither
	fields    []inputField
	abandoned bool

	streamRows rowWriter
	streamed   int // lines
}

func (r *batchRun) openOutput() (o *output, err error) {
	o, name := &output{run: r}, r.flags.Output
	if name == "" {
		return o, nil
	}
	stdout, _ := os.Stdout.Stat()
	info, err := os.Stat(name)
	if name == "-" {
		info, err = stdout, nil
	}
	switch {
	case err == nil && os.SameFile(info, r.in.source):
		return nil, errors.New("--output names the input file")
	case name == "-" || err == nil && os.SameFile(info, stdout):
		o.stream = os.Stdout
		return o, nil
	case r.flags.DryRun && errors.Is(err, fs.ErrNotExist):
		o.path = name
		return o, nil
	}
	// Opening follows a link to a file that is yet to be, and finds one that is not to be written.
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		// Only a file with no name has no path, such as /dev/fd/3 after rm.
		if path, err := filepath.EvalSymlinks(name); err == nil {
			o.path = path
			return o, file.Close()
		}
	}
	o.stream = file
	r.onClose(func() { file.Close() })
	return o, nil
}

func (o *output) wantsReplies() bool { return o.run.flags.Output != "" }

// checkOwn refuses a file that holds anything but what this run wrote. It gives the file's hash, or "" if there is nothing in it.
func (o *output) checkOwn() (string, error) {
	if o.path == "" {
		return "", nil
	}
	file, err := os.Open(o.path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	content := sha256.New()
	if size, err := io.Copy(content, file); err != nil || size == 0 {
		return "", err
	}
	j, name, hash := o.run.journal, o.run.flags.Output, hex.EncodeToString(content.Sum(nil))
	switch {
	case j.Wrote(hash), j.Old() != nil && j.Old().Batch != "":
		return hash, nil
	case !j.WroteAny():
		return "", fmt.Errorf("%s %w", name, errForeignOutput)
	}
	return "", fmt.Errorf("%s was changed after it was written; move it away, and the same command writes it afresh with no call repeated", name)
}

// adopt makes a file the run's own if it is the start of what the run would write, so that replacing it loses nothing.
func (o *output) adopt() error {
	file, err := os.Open(o.path)
	if err != nil {
		return err
	}
	defer file.Close()
	theirs, ours := sha256.New(), sha256.New()
	size, err := io.Copy(theirs, file)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { writer.CloseWithError(o.writeAll(writer, true)) })
	_, err = io.Copy(ours, io.LimitReader(reader, size))
	reader.Close()
	writing.Wait()
	if err != nil {
		return err
	}
	if !bytes.Equal(theirs.Sum(nil), ours.Sum(nil)) {
		return fmt.Errorf("%s %w", o.run.flags.Output, errForeignOutput)
	}
	return o.run.journal.NoteOutput(hex.EncodeToString(theirs.Sum(nil)))
}

// follow keeps the output up to date until ctx ends.
func (o *output) follow(ctx context.Context) error {
	for pause := refreshInterval; ; {
		if err := o.writeStream(false); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-o.run.ended:
		}
		if o.path == "" {
			continue
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		began := time.Now()
		// Another program may have the file open for now. The journal has the answers, and finish reports what lasts.
		_ = o.refresh()
		pause = max(refreshInterval, 50*time.Since(began))
	}
}

func (o *output) refresh() error { return o.replaceFile(false) }

// abandon leaves the output as it is, for the next command to write.
func (o *output) abandon() { o.abandoned = true }

// finish writes all that the journal has. The worker must have stopped.
func (o *output) finish() error {
	if o.abandoned {
		return nil
	}
	return errors.Join(o.replaceFile(true), o.writeStream(true))
}

func (o *output) writeStream(final bool) (err error) {
	if o.stream == nil {
		return nil
	}
	if o.streamRows == nil {
		o.streamRows = o.newRows(bufio.NewWriter(o.stream))
	}
	for ; err == nil && o.streamed < len(o.run.lines) && (final || !o.run.isOpen(o.streamed)); o.streamed++ {
		err = o.writeLine(o.streamRows, o.streamed, final)
	}
	if err == nil {
		err = o.streamRows.flush()
	}
	if err != nil {
		o.abandon()
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

func (o *output) replaceFile(final bool) error {
	if o.path == "" {
		return nil
	}
	next := o.run.journal.Path() + ".output"
	defer os.Remove(next)
	hash, err := o.writeFile(next, final)
	if err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	if current, err := o.checkOwn(); err != nil || current == hash {
		return err
	}
	if err := o.run.journal.NoteOutput(hash); err != nil {
		return err
	}
	return os.Rename(next, o.path)
}

// writeFile gives the hash of what it wrote.
func (o *output) writeFile(name string, final bool) (string, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if current, err := os.Stat(o.path); err == nil {
		_ = file.Chmod(current.Mode()) // not every file system has modes
	}
	content := sha256.New()
	err = errors.Join(o.writeAll(io.MultiWriter(file, content), final), file.Sync())
	return hex.EncodeToString(content.Sum(nil)), err
}

func (o *output) writeAll(w io.Writer, final bool) error {
	rows := o.newRows(bufio.NewWriterSize(w, 64<<10))
	for at := range o.run.lines {
		if err := o.writeLine(rows, at, final); err != nil {
			return err
		}
	}
	return rows.flush()
}

// writeLine leaves out a line past --first, unless an earlier command has called it.
func (o *output) writeLine(rows rowWriter, at int, final bool) (err error) {
	r := o.run
	next := row{number: r.lines[at].number}
	// While a line's call is in flight, the journal has what would be true after a kill.
	if final || !r.isOpen(at) {
		if next.outcome, err = r.journal.Outcome(r.lines[at].id); err != nil {
			return err
		}
	}
	if state := next.outcome.State; at >= r.wanted && (state == journal.Unfinished || state == journal.Cancelled) {
		return nil
	}
	if len(o.fields) > 0 {
		if next.payload, err = r.payload(at); err != nil {
			return err
		}
	}
	return rows.write(next)
}
