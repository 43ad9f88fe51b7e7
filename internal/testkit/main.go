// Package testkit has what the tests of several packages share.
package testkit

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/testkit/cores"
)

// Main runs a package's tests while no fault trial has the cores, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	cores.Share()
	goleak.VerifyTestMain(m)
}
