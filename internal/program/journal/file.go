package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
)

// A file is a list of records of type R that only grows. Each is a line of JSON behind its checksum.
// A record outlives the process as soon as it is appended, and the machine after Sync.
type file[R any] struct {
	path    string
	damaged int

	mu    sync.Mutex
	os    *os.File // nil until there is one
	size  int64
	dirty bool
	torn  bool // the file goes on past size
}

// An extent is where a record is.
type extent struct {
	offset int64
	length uint32
}

// open visits the records that are whole. A file that does not exist has none.
func (f *file[R]) open(visit func(R, extent) error) (err error) {
	if f.os, err = os.OpenFile(f.path, os.O_RDWR, 0); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f.size, f.damaged, f.torn = 0, 0, false
	reader := bufio.NewReaderSize(io.NewSectionReader(f.os, 0, math.MaxInt64), 64<<10)
	for {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			if f.torn = len(line) > 0; f.torn {
				f.damaged++
			}
			return nil
		} else if err != nil {
			return err
		}
		if record, ok := decode[R](line); !ok {
			f.damaged++
		} else if err := visit(record, extent{f.size, uint32(len(line))}); err != nil {
			return err
		}
		f.size += int64(len(line))
	}
}

// append can be tried again after an error, since it first cuts off a torn record.
func (f *file[R]) append(record R) (extent, error) {
	line := encode(record)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.torn {
		if err := f.os.Truncate(f.size); err != nil {
			return extent{}, err
		}
	}
	at := extent{f.size, uint32(len(line))}
	_, err := f.os.WriteAt(line, f.size)
	if f.dirty, f.torn = true, err != nil; err == nil {
		f.size += int64(len(line))
	}
	return at, err
}

func (f *file[R]) read(at extent) (record R, err error) {
	line := make([]byte, at.length)
	if _, err := f.os.ReadAt(line, at.offset); err != nil {
		return record, err
	}
	record, ok := decode[R](line)
	if !ok {
		return record, fmt.Errorf("%s was changed while in use", f.path)
	}
	return record, nil
}

// replace swaps the file, in one step, for the records that fill adds. The file must then be opened again.
func (f *file[R]) replace(fill func(add func(R)) error) error {
	next, err := os.OpenFile(f.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	buffer := bufio.NewWriter(next)
	err = fill(func(record R) { _, _ = buffer.Write(encode(record)) }) // Flush gives the error
	if err := errors.Join(err, buffer.Flush(), next.Sync(), next.Close()); err != nil {
		return err
	}
	f.Close()
	if err := os.Rename(next.Name(), f.path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(f.path)); err == nil {
		_ = dir.Sync() // not every system can sync a folder
		dir.Close()
	}
	return nil
}

// Sync puts all records on the disk.
func (f *file[R]) Sync() error {
	f.mu.Lock()
	dirty := f.dirty
	f.dirty = false
	f.mu.Unlock()
	if !dirty {
		return nil
	}
	return f.os.Sync()
}

// Path is where the file is, or will be.
func (f *file[R]) Path() string { return f.path }

// Damaged is how many records were passed over on opening, because they were cut short or altered.
func (f *file[R]) Damaged() int { return f.damaged }

// Close does not sync.
func (f *file[R]) Close() {
	if f.os != nil {
		f.os.Close()
	}
}

const checksumLength = len("01234567 ")

func checksum(text []byte) []byte { return fmt.Appendf(nil, "%08x ", crc32.ChecksumIEEE(text)) }

func encode[R any](record R) []byte {
	text, _ := json.Marshal(record) // no type of record can fail
	return append(append(checksum(text), text...), '\n')
}

func decode[R any](line []byte) (record R, ok bool) {
	if len(line) <= checksumLength {
		return record, false
	}
	text := line[checksumLength : len(line)-1]
	ok = bytes.HasPrefix(line, checksum(text)) && json.Unmarshal(text, &record) == nil
	return record, ok
}
