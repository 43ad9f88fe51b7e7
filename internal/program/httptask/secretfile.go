package httptask

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/redact"
)

const (
	maxSecretFileBytes = 64 << 10
	// A reply may quote a secret that was replaced while its call was in flight.
	secretsRemembered = 32
)

// recentSecrets are the latest values of a secret that changes, oldest first.
type recentSecrets []string

func (r *recentSecrets) add(secret string) {
	if len(*r) == 0 || r.latest() != secret {
		*r = append((*r)[max(len(*r)-secretsRemembered, 0):], secret)
	}
}

func (r *recentSecrets) latest() string { return (*r)[len(*r)-1] }

// A SecretFile is a file that holds one secret, and may be replaced while the program runs.
// It is safe for concurrent use.
type SecretFile struct {
	path, label string
	readOnce    bool // a pipe has nothing more to give

	mu       sync.Mutex
	contents recentSecrets
}

// OpenSecretFile reads a file for the first time. label is shown in place of its content.
func OpenSecretFile(path, label string) (*SecretFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	content, err := readSecret(path)
	if err != nil {
		return nil, err
	}
	return &SecretFile{path: path, label: label, readOnce: !info.Mode().IsRegular(), contents: recentSecrets{content}}, nil
}

// readSecret leaves out what editors add: a byte-order mark, and space at either end.
func readSecret(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSecretFileBytes+1))
	content := strings.TrimSpace(string(data))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxSecretFileBytes:
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxSecretFileBytes)
	case content == "":
		return "", fmt.Errorf("%s is empty", path)
	}
	return content, nil
}

// Content reads the file again. A file in the middle of being replaced may be
// missing or empty, so the last content stands until there is another.
func (f *SecretFile) Content() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.readOnce {
		if content, err := readSecret(f.path); err == nil {
			f.contents.add(content)
		}
	}
	return f.contents.latest()
}

// replace writes a new secret, unless the file is not meant to be written.
func (f *SecretFile) replace(content string) error {
	if f.readOnce {
		return fmt.Errorf("%s is not a regular file", f.path)
	}
	path, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Mode().Perm()&0o200 == 0 {
		return fmt.Errorf("%s is read-only", f.path)
	}
	return writeSecretFile(path, content, info.Mode().Perm())
}

// writeSecretFile takes one step, so that a crash leaves the old secret or the new.
func writeSecretFile(path, content string, mode os.FileMode) error {
	next, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	_, err = next.WriteString(content + "\n")
	if err := errors.Join(err, next.Chmod(mode), next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), path)
}

// LiveText is text whose secret files are read again each time that it is used.
type LiveText []TextPart

// A TextPart is either fixed text or a file's content.
type TextPart struct {
	Text string
	File *SecretFile
}

// HasFile tells whether the text can change.
func (l LiveText) HasFile() bool {
	return slices.ContainsFunc(l, func(part TextPart) bool { return part.File != nil })
}

// Read gives the text as it is now, less the space around it.
func (l LiveText) Read() string {
	var out strings.Builder
	for _, part := range l {
		out.WriteString(part.Text)
		if part.File != nil {
			out.WriteString(part.File.Content())
		}
	}
	return strings.TrimSpace(out.String())
}

func (l LiveText) addSecrets(secrets redact.Secrets) {
	for _, part := range l {
		if file := part.File; file != nil {
			file.mu.Lock()
			for _, content := range file.contents {
				secrets[content], secrets[lastWord(content)] = file.label, file.label
			}
			file.mu.Unlock()
		}
	}
}
