package journal

import "os"

// A Scratch is a temporary file that is gone once it is closed.
type Scratch struct {
	*os.File
	named bool
}

// NewScratch makes one in dir, or for "" in the temporary folder.
func NewScratch(dir string) (*Scratch, error) {
	file, err := os.CreateTemp(dir, ".sluice-*")
	if err != nil {
		return nil, err
	}
	// Where an open file can be removed, even kill -9 leaves nothing behind.
	return &Scratch{File: file, named: os.Remove(file.Name()) != nil}, nil
}

// Close frees the file's space.
func (s *Scratch) Close() {
	s.File.Close()
	if s.named {
		os.Remove(s.Name())
	}
}
