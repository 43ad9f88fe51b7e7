package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/redact"
)

// maxFaults is how many faults of one file are listed.
const maxFaults = 50

// An Error is a fault in a config file.
type Error struct {
	File    string
	Line    int    // 0 when the fault is the whole file's
	Field   string // such as limits.mail.rate[1]; "" for a syntax error
	Message string
}

func (e *Error) Error() string {
	text := e.File
	if e.Line > 0 {
		text += fmt.Sprintf(":%d", e.Line)
	}
	if e.Field != "" {
		text += ": " + e.Field
	}
	return redact.Printable(text + ": " + e.Message)
}

// Faults is the error for a file with several faults. They are in the order of their lines.
type Faults []*Error

func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.Error()
	}
	return strings.Join(lines, "\n")
}

// findings collects the faults of a file.
type findings struct {
	list    []*Error
	seen    map[finding]bool
	leftOut int
}

type finding struct {
	node    *yaml.Node
	message string
}

// add notes something about a value once, however many aliases lead to it.
func (f *findings) add(v value, message string) {
	if f.seen == nil {
		f.seen = map[finding]bool{}
	}
	key := finding{v.node, message}
	if v.present() && f.seen[key] {
		return
	}
	f.seen[key] = true
	if len(f.list) == maxFaults {
		f.leftOut++
		return
	}
	f.list = append(f.list, &Error{File: v.doc.file, Line: v.line, Field: v.field, Message: message})
}

func (f *findings) byLine() []*Error {
	list := slices.SortedStableFunc(slices.Values(f.list), func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
	if f.leftOut > 0 {
		list = append(list, &Error{File: list[0].File, Message: fmt.Sprintf("there are more than these %d", maxFaults)})
	}
	return list
}

// err gives the document's one fault, its Faults, or nil.
func (d *document) err() error {
	switch faults := d.faults.byLine(); len(faults) {
	case 0:
		return nil
	case 1:
		return faults[0]
	default:
		return Faults(faults)
	}
}

// fail reports a field's first fault. Later ones would only follow from it.
func (v value) fail(message string) {
	if !v.doc.failed[v.field] {
		v.doc.faults.add(v, message)
		v.markFailed()
	}
}

// markFailed keeps further faults of the field from being reported.
func (v value) markFailed() {
	v.doc.failed[v.field] = true
	for outer := &v; outer != nil; outer = outer.parent {
		v.doc.faulty[outer.field] = true
	}
}

// faulty says whether the value, or any part of it, has a fault. A check that
// builds on such a value is left out, since it would judge what nobody wrote.
func (v value) faulty() bool { return v.doc.faulty[v.field] }

func anyFaulty(values ...value) bool { return slices.ContainsFunc(values, value.faulty) }

// check reports an error from elsewhere, which may quote the value.
func (v value) check(err error) {
	if err != nil {
		v.fail(v.doc.secrets.Hide(err.Error()))
	}
}

// checkReference reports that a section of the file lacks a name, unless the
// name or the section could not be read.
func (v value) checkReference(section, name string, err error) {
	if unread := name == "" && v.faulty(); !unread && !v.doc.failed[section] {
		v.check(err)
	}
}
