package cli

import (
	"bufio"
	"context"
	"fmt"
	"path/filepath"

	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/program/jsonl"
)

// noLine stands for a task whose line is no longer in the input.
const noLine = -1

// A line is one line of the input. Its payload is in the spool.
type line struct {
	id     journal.Line
	number int64
	offset int64
	size   int32
	// open means that this command is to run it, and it has not ended yet.
	open bool
	// isRetry means that an earlier command tried it too.
	isRetry bool
}

// readLines identifies each line of the input, and copies its payload to the spool.
func (r *batchRun) readLines(ctx context.Context) (err error) {
	if r.spool, err = journal.NewScratch(filepath.Dir(r.journal.Path())); err != nil {
		return err
	}
	r.onClose(r.spool.Close)
	identifier, repeats := r.in.task.Identifier(), map[[16]byte]uint32{}
	buffer, offset := bufio.NewWriter(r.spool), int64(0)
	r.lines = make([]line, 0, r.in.total)
	fingerprint, err := r.in.scan(ctx, r.in.reader(), func(read jsonl.Line) error {
		request, err := identifier.Of(read.Data)
		if err != nil {
			return err
		}
		id := journal.Line{Request: request, Repeat: repeats[request]}
		r.lines = append(r.lines, line{id: id, number: read.Number, offset: offset, size: int32(len(read.Data))})
		repeats[request]++
		offset += int64(len(read.Data))
		_, _ = buffer.Write(read.Data) // Flush gives the error
		return nil
	})
	if err != nil {
		return err
	}
	if fingerprint != r.in.fingerprint {
		return fmt.Errorf("%s changed while it was being read", r.in.name)
	}
	if err := buffer.Flush(); err != nil {
		return fmt.Errorf("keeping a copy of the input: %w", err)
	}
	if r.wanted = len(r.lines); r.flags.First > 0 {
		r.wanted = min(r.wanted, r.flags.First)
	}
	return nil
}

func (r *batchRun) payload(at int) ([]byte, error) {
	data := make([]byte, r.lines[at].size)
	if _, err := r.spool.ReadAt(data, r.lines[at].offset); err != nil {
		return nil, fmt.Errorf("reading the copy of the input: %w", err)
	}
	return data, nil
}

func (r *batchRun) isOpen(at int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return at != noLine && r.lines[at].open
}

// idsOf gives the IDs of lines, in order.
func idsOf(lines []line) []journal.Line {
	ids := make([]journal.Line, len(lines))
	for at := range lines {
		ids[at] = lines[at].id
	}
	return ids
}
