// Package statedir finds the folder in which the program keeps what must outlast a run.
package statedir

import (
	"fmt"
	"os"
	"path/filepath"
)

// File gives the path of a file in the user's state folder. It makes the folder, for that user alone.
func File(name string) (string, error) {
	root := os.Getenv("XDG_STATE_HOME")
	if root == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no state folder: %w; set XDG_STATE_HOME", err)
		}
		root = filepath.Join(home, ".local", "state")
	}
	dir := filepath.Join(root, "sluice")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("no state folder: %w; set XDG_STATE_HOME", err)
	}
	return filepath.Join(dir, name), nil
}
