package httptask

import (
	"crypto/sha256"
	"fmt"

	"github.com/sluice/sluice/internal/program/statedir"
)

// A keptToken is the file in the state folder for the refresh token that has replaced a configured one.
// It is named after the configured token, so that a new one in the config starts afresh.
type keptToken struct{ tokenURL, configured string }

func (k keptToken) path() (string, error) {
	digest := sha256.Sum256([]byte(k.tokenURL + "\n" + k.configured))
	return statedir.File(fmt.Sprintf("refresh-token-%x", digest[:16]))
}

// read gives the configured token if none is kept.
func (k keptToken) read() string {
	path, err := k.path()
	if err != nil {
		return k.configured
	}
	token, err := readSecret(path)
	if err != nil {
		return k.configured
	}
	return token
}

func (k keptToken) write(token string) error {
	path, err := k.path()
	if err != nil {
		return err
	}
	return writeSecretFile(path, token, 0o600)
}
