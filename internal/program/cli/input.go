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
	"github.com/sluice/sluice/internal/program/httptask"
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
	paths       []string // the payload's fields that the task reads
	gzipped     bool     // file is unzipped on each reading
	total       int64
	columns     []string // a table's header in order, as the payload's keys; nil for JSON
	fingerprint string   // of the task type and the payloads, whatever the encoding and line endings
}

// openInput reads a file, or standard input for "-", and names the first line
// that could never run. With no format, the extension decides.
func openInput(ctx context.Context, name string, format records.Format, task *config.Task, limiter *throttle.Limiter) (*input, error) {
	in := &input{name: "standard input", file: os.Stdin, format: format, task: task, paths: task.Paths()}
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
		err = in.unpack(ctx, unread)
	}
	if check := payloadChecker(limiter, task); err == nil && in.format == "" {
		err = in.checkByExtension(ctx, unread, check)
	} else if err == nil {
		_, err = in.checkAll(ctx, unread, check)
	}
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

// checkByExtension settles the format and checks the input. A file of objects,
// one on each line, is JSON Lines under any name, since many are called .json.
func (in *input) checkByExtension(ctx context.Context, unread io.Reader, check func([]byte) error) error {
	in.format = records.JSONLines
	first, err := in.checkAll(ctx, unread, check)
	named := records.FormatOf(in.name)
	oneArray := in.total == 1 && bytes.HasPrefix(first, []byte("["))
	switch {
	case bytes.HasPrefix(first, []byte("{")) || ctx.Err() != nil:
	case named == records.JSONArray && (err != nil || oneArray), named.IsTable() && err != nil:
		in.format = named
		_, err = in.checkAll(ctx, unread, check)
	case err != nil && in.total <= 1:
		err = fmt.Errorf("%w (read as JSON Lines; for a table or an array, give the format csv or json)", err)
	case named == "" && oneArray:
		err = fmt.Errorf("%s is one array; give the format json for a task for each item, or jsonl for one task", in.name)
	case named.IsTable() && in.total > 0:
		err = fmt.Errorf("every line of %s is JSON; give the format %s if the first is a header, or jsonl if each is a payload", in.name, named)
	}
	return err
}

// checkAll reads the input from its start, to count, check and fingerprint it.
// It gives the first payload, even with an error.
func (in *input) checkAll(ctx context.Context, unread io.Reader, check func([]byte) error) (first []byte, err error) {
	in.total, in.columns = 0, nil
	in.fingerprint, err = in.scan(ctx, io.MultiReader(in.reader(), unread), func(line jsonl.Line) error {
		err := check(line.Data)
		if in.total++; in.total > 1 {
			return err
		}
		if first = line.Data; in.format.IsTable() {
			for name := range gjson.ParseBytes(first).ForEach {
				in.columns = append(in.columns, name.Str)
			}
			if errors.Is(err, httptask.ErrMissing) {
				err = fmt.Errorf("%w; %s", err, in.format.DescribeColumns(in.columns))
			}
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
	if err := in.useTemporaryFile(); err != nil {
		return nil, err
	}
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
	}{io.TeeReader(r, in.file), r}, nil
}

// useTemporaryFile replaces in.file with an empty one, and leaves the old one open.
func (in *input) useTemporaryFile() error {
	file, err := os.CreateTemp("", "sluice-input-*")
	if err != nil {
		return fmt.Errorf("keeping a copy of %s: %w", in.name, err)
	}
	// Where an open file can be removed, even kill -9 leaves nothing behind.
	in.file, in.leftover = file, os.Remove(file.Name()) != nil
	return nil
}

func (in *input) close() {
	in.file.Close()
	if in.leftover {
		os.Remove(in.file.Name())
	}
}

// reader reads the input from its start.
func (in *input) reader() io.Reader {
	stored := io.NewSectionReader(in.file, 0, math.MaxInt64)
	if in.gzipped {
		return &unzipper{packed: stored}
	}
	return stored
}

// scan visits every line, and returns the fingerprint of what it read.
func (in *input) scan(ctx context.Context, r io.Reader, visit func(jsonl.Line) error) (string, error) {
	stored := in.format
	if stored == records.Workbook {
		stored = records.JSONLines // see copyWorkbook
	}
	return in.visitAll(ctx, stored.Read(r, in.paths), visit)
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
		if err != nil && line.Number == 0 {
			return "", fmt.Errorf("%s: %w", in.name, err)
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
