// Package keys builds the name of every Redis key that Sluice owns.
package keys

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// DefaultPrefix starts every key unless the user picks another.
const DefaultPrefix = "sluice"

// formatVersion changes only together with a migration.
const formatVersion = "v1"

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,64}$`)

// CheckPrefix refuses a prefix that could change a key's hash slot or act as a pattern.
func CheckPrefix(prefix string) error {
	if !validPrefix.MatchString(prefix) {
		return fmt.Errorf("prefix %q must be 1 to 64 letters, digits or any of _ . : -", prefix)
	}
	return nil
}

// Space is a key prefix.
type Space string

// Global names a key that belongs to no limit or queue.
func (s Space) Global(name string) string {
	return string(s) + ":" + formatVersion + ":" + name
}

// Changes names the pub/sub channel that says when room opens early.
func (s Space) Changes() string { return s.Global("changes") }

// Ledger names the hash that counts one key of one limit. Each has a hash
// tag of its own, so tenants spread over a cluster.
func (s Space) Ledger(limit, key string) string {
	return string(s) + ":" + formatVersion + ":b:{" + Pair(limit, key) + "}"
}

// Queue starts the keys that share a hash slot with an asynq queue.
func (s Space) Queue(queue string) string {
	return s.Global("q:{" + queue + "}:")
}

// Pair joins a limit and a key into text free of braces, spaces, ampersands
// and pattern characters, whatever bytes they hold.
func Pair(limit, key string) string {
	return url.QueryEscape(limit) + "=" + url.QueryEscape(key)
}

// SplitPair is the inverse of Pair.
func SplitPair(pair string) (limit, key string, ok bool) {
	escapedLimit, escapedKey, found := strings.Cut(pair, "=")
	limit, limitErr := url.QueryUnescape(escapedLimit)
	key, keyErr := url.QueryUnescape(escapedKey)
	return limit, key, found && limitErr == nil && keyErr == nil
}
