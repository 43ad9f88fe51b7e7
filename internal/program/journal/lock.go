package journal

import (
	"errors"
	"os"

	"github.com/gofrs/flock"
)

// ErrLocked means that another process has the file.
var ErrLocked = errors.New("another process has the file")

// Lock keeps other processes from the file at path. The system frees the lock when the process ends, however it ends.
func Lock(path string) (unlock func(), err error) {
	for {
		lock := flock.New(path + ".lock")
		if locked, err := lock.TryLock(); err != nil {
			return nil, err
		} else if !locked {
			return nil, ErrLocked
		}
		// The last holder may have removed the file between our opening and locking it.
		held, err := lock.Stat()
		if err != nil {
			return nil, errors.Join(err, lock.Close())
		}
		if named, _ := os.Stat(lock.Path()); os.SameFile(held, named) {
			return func() {
				os.Remove(lock.Path())
				lock.Close()
			}, nil
		}
		lock.Close()
	}
}
