package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"

	"github.com/hibiken/asynq"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/program/config"
	"github.com/sluice/sluice/internal/program/jsonl"
	"github.com/sluice/sluice/internal/program/records"
	"github.com/sluice/sluice/throttle"
)

// An input is a file of payloads that has been checked from end to end, and can
// be read again any number of times.
type input struct {
	name        string
	file        *os.File
	source      fs.FileInfo // the file that was read, which may be standard input; nil for a pipe or a device
	leftover    bool        // a temporary file that is removed on closing
	format      records.Format
	task        *config.Task
	total       int64
	columns     []string // a table's header in order, as the payload's keys; nil for JSON
	fingerprint string   // of the task type and the payloads, whatever the encoding and line endings
	warnings    []string // what the user may not have meant
}

// openInput reads a file, or standard input for "-", and names the first line
// that could never run. With no format, the extension decides.
func openInput(ctx context.Context, name string, format records.Format, task *config.Task, limiter *throttle.Limiter) (*input, error) {
	in := &input{name: "standard input", file: os.Stdin, format: format, task: task}
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		in.name, in.file = name, file
	}
	unread, err := in.spool(ctx)
	if err == nil {
		defer unread.Close()
		check := payloadChecker(limiter, task)
		if format == "" {
			err = in.checkByExtension(ctx, unread, check)
		} else {
			_, err = in.checkAll(ctx, unread, check)
		}
	}
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

// checkByExtension settles the format and checks the input. A file that the
// task can run as JSON Lines is JSON Lines under any name, since many are
// called .json. That holds even for an array on one line, which is one payload.
func (in *input) checkByExtension(ctx context.Context, unread io.Reader, check func([]byte) error) error {
	in.format = records.JSONLines
	first, err := in.checkAll(ctx, unread, check)
	named := records.FormatOf(in.name)
	switch {
	case bytes.HasPrefix(first, []byte("{")) || ctx.Err() != nil:
		return err
	case err != nil && named != records.JSONLines:
		in.format = named
		_, err = in.checkAll(ctx, unread, check)
	case err != nil && in.total <= 1:
		err = fmt.Errorf("%w (read as JSON Lines; for a table or an array, give the format csv or json)", err)
	case in.total == 1 && named == records.JSONArray && first[0] == '[':
		in.warnings = append(in.warnings, "the array is on one line, so it is the payload of one task; for a task for each item, give the format json")
	case in.total > 0 && (named == records.CSV || named == records.TSV):
		in.warnings = append(in.warnings, "every line is JSON, so each is a payload as it stands; if the first is a header, give the format csv")
	}
	return err
}

// checkAll reads the input from its start, to count, check and fingerprint it.
// It gives the first payload, even with an error.
func (in *input) checkAll(ctx context.Context, unread io.Reader, check func([]byte) error) (first []byte, err error) {
	in.total, in.columns = 0, nil
	warn := func(warning string) { in.warnings = append(in.warnings, warning) }
	lines := in.format.Read(io.MultiReader(in.reader(), unread), warn)
	in.fingerprint, err = in.visitAll(ctx, lines, func(line jsonl.Line) error {
		if in.total++; in.total == 1 {
			first = line.Data
			if in.format == records.CSV || in.format == records.TSV {
				for name := range gjson.ParseBytes(first).ForEach {
					in.columns = append(in.columns, name.Str)
				}
			}
		}
		err := check(line.Data)
		if err != nil && in.total == 1 && (in.format == records.CSV || in.format == records.TSV) {
			// The first row fails when the config and the header spell a name differently.
			err = fmt.Errorf("%w; %s", err, records.DescribeColumns(line.Data))
		}
		return err
	})
	return first, err
}

// spool replaces a file that can be read only once with a temporary one. It
// gives what is not in that copy yet; reading it adds it to the copy.
func (in *input) spool(ctx context.Context) (unread io.ReadCloser, err error) {
	source := in.file
	info, err := source.Stat()
	if err == nil && info.Mode().IsRegular() {
		in.source = info
	}
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder, not a file", in.name)
	case info.Mode().IsRegular() && source != os.Stdin:
		return io.NopCloser(bytes.NewReader(nil)), nil
	}
	spool, err := os.CreateTemp("", "sluice-input-*")
	if err != nil {
		return nil, fmt.Errorf("keeping a copy of %s: %w", in.name, err)
	}
	// Where an open file can be removed, even kill -9 leaves nothing behind.
	in.file, in.leftover = spool, os.Remove(spool.Name()) != nil
	// A read from a terminal cannot be interrupted, but one from this pipe can.
	r, w := io.Pipe()
	go func() {
		defer source.Close()
		defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(r, spool), r}, nil
}

func (in *input) close() {
	in.file.Close()
	if in.leftover {
		os.Remove(in.file.Name())
	}
}

func (in *input) reader() io.Reader { return io.NewSectionReader(in.file, 0, math.MaxInt64) }

// scan visits every line, and returns the fingerprint of what it read.
func (in *input) scan(ctx context.Context, r io.Reader, visit func(jsonl.Line) error) (string, error) {
	return in.visitAll(ctx, in.format.Read(r, func(string) {}), visit) // the warnings were noted on opening
}

func (in *input) visitAll(ctx context.Context, lines iter.Seq2[jsonl.Line, error], visit func(jsonl.Line) error) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q\n", in.task.Type)
	for line, err := range lines {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		if err == nil {
			err = visit(line)
		}
		if err != nil {
			return "", fmt.Errorf("%s: %s: %w", in.name, in.format.Place(line.Number), err)
		}
		hash.Write(line.Data)
		hash.Write([]byte{'\n'})
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// tasks yields a task for each line.
func (in *input) tasks(ctx context.Context) iter.Seq2[*asynq.Task, error] {
	return func(yield func(*asynq.Task, error) bool) {
		stopped := errors.New("stopped")
		fingerprint, err := in.scan(ctx, in.reader(), func(line jsonl.Line) error {
			if !yield(asynq.NewTask(in.task.Type, line.Data), nil) {
				return stopped
			}
			return nil
		})
		if err == nil && fingerprint != in.fingerprint {
			err = fmt.Errorf("%s changed while it was being enqueued", in.name)
		}
		if err != nil && !errors.Is(err, stopped) {
			yield(nil, err)
		}
	}
}
