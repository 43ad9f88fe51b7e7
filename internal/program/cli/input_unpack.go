package cli

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/program/jsonl"
	"github.com/sluice/sluice/internal/program/records"
)

// maxUnpackedBytes bounds the text of a .gz file, and the payloads of a workbook.
const maxUnpackedBytes = 1 << 30

// unpack makes in.reader give text, if the input is zipped or a workbook. Both
// are known by their first bytes, so they can come from a pipe or under any name.
func (in *input) unpack(ctx context.Context, unread io.Reader) error {
	whole := func() io.Reader { return io.MultiReader(in.reader(), unread) }
	start, err := io.ReadAll(io.LimitReader(whole(), 4))
	if bytes.HasPrefix(start, []byte("\x1f\x8b")) {
		// Unzipping is much quicker than checking lines, so the size is checked first.
		err = checkUnzippedSize(ctx, whole(), maxUnpackedBytes)
		if in.gzipped = true; err == nil {
			start, err = io.ReadAll(io.LimitReader(whole(), 4))
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	if records.IsWorkbook(start) || in.format == records.Workbook || in.format == "" && records.FormatOf(in.name) == records.Workbook {
		in.format = records.Workbook
		return in.copyWorkbook(ctx, whole())
	}
	return nil
}

func checkUnzippedSize(ctx context.Context, packed io.Reader, limit int64) error {
	const step = 1 << 20
	text := &unzipper{packed: packed}
	for size := int64(0); ctx.Err() == nil; {
		n, err := io.CopyN(io.Discard, text, step)
		switch size += n; {
		case size > limit:
			return fmt.Errorf("it unpacks to more than %d MiB; unzip it first", limit>>20)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && ctx.Err() == nil:
			return fmt.Errorf("it cannot be unzipped, and may be damaged or cut short: %w", err)
		}
	}
	return ctx.Err()
}

// An unzipper is a gzip.Reader that reports a bad header on the first Read.
type unzipper struct {
	packed io.Reader
	text   *gzip.Reader
}

func (u *unzipper) Read(p []byte) (n int, err error) {
	if u.text == nil {
		if u.text, err = gzip.NewReader(u.packed); err != nil {
			return 0, err
		}
	}
	return u.text.Read(p)
}

// copyWorkbook replaces the file with its payloads as JSON Lines, each on the
// line of its row, since a workbook is slow to read and an input is read often.
func (in *input) copyWorkbook(ctx context.Context, workbook io.Reader) error {
	original := *in
	if err := in.useTemporaryFile(); err != nil {
		return err
	}
	defer original.close()
	in.gzipped = false
	out := bufio.NewWriter(in.file)
	row, size := int64(1), 0
	_, err := in.visitAll(ctx, records.Workbook.Read(workbook, in.paths), func(line jsonl.Line) error {
		// A workbook stores a text once, however many cells show it.
		if size += len(line.Data); size > maxUnpackedBytes {
			return fmt.Errorf("the rows unpack to more than %d GiB; save the sheet as CSV", maxUnpackedBytes>>30)
		}
		_, err := fmt.Fprintf(out, "%s%s", strings.Repeat("\n", int(line.Number-row)), line.Data)
		row = line.Number
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}
