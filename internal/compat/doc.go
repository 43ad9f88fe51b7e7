// Package compat tests that this code takes over what a released version left
// in Redis. It has only tests, and they use only the public API.
//
// Each .redis file in testdata is a state, and testdata/record_test.go tells how they were made.
// A state holds the shared clock's record. Restoring it therefore sets shared time back
// to the moment of the recording, whatever the date is.
package compat
