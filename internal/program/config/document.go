package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/redact"
)

const (
	maxFileBytes     = 1 << 20
	maxExpandedBytes = 16 << 20 // with every alias written out
	nodeBytes        = 16       // what a node counts for beside its text
	maxDepth         = 64
)

// A document is a file being read. It collects the faults, so that reading
// code can run on with zero values instead of checking each step.
type document struct {
	file    string
	lookup  func(string) (string, bool)
	secrets redact.Secrets                  // every variable expanded so far
	files   map[string]*httptask.SecretFile // by path
	faults  findings
	failed  map[string]bool // the fields that have a fault of their own
	faulty  map[string]bool // those, and the fields that hold them

	withoutSecrets bool            // see LoadWithoutSecrets
	standIns       map[string]bool // the fields in which a secret was left out
}

func newDocument(file string, lookup func(string) (string, bool)) *document {
	return &document{file: file, lookup: lookup, secrets: redact.Secrets{}, failed: map[string]bool{}, faulty: map[string]bool{}, standIns: map[string]bool{}}
}

// parse returns the top of a YAML file that is safe to walk.
func (d *document) parse(data []byte) (value, error) {
	if len(data) > maxFileBytes {
		return value{}, &Error{File: d.file, Message: fmt.Sprintf("the file is larger than %d bytes", maxFileBytes)}
	}
	var top *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var next yaml.Node
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return value{}, d.syntaxError(err, data)
		}
		if len(next.Content) == 0 || isNull(next.Content[0]) {
			continue
		}
		if top != nil {
			return value{}, &Error{File: d.file, Line: next.Line, Message: "a second YAML document begins here; a config is one"}
		}
		top = next.Content[0]
	}
	if top == nil {
		return value{}, &Error{File: d.file, Message: "the file is empty"}
	}
	budget := maxExpandedBytes
	if line := overBudget(top, 0, &budget); line > 0 {
		message := fmt.Sprintf("with its aliases written out, the file is larger than %d bytes or deeper than %d levels", maxExpandedBytes, maxDepth)
		return value{}, &Error{File: d.file, Line: line, Message: message}
	}
	return value{doc: d, node: top, line: top.Line}, nil
}

var unquotedInBrackets = regexp.MustCompile(`(?:^|\s)[{[](?:[^"']|"[^"]*"|'[^']*')*\$\{`)

func (d *document) syntaxError(err error, data []byte) error {
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Error{File: d.file, Message: err.Error()}
	}
	message := "not valid YAML: " + cause.Message
	if cause.Stage == yaml.ReaderStage {
		message += "; save the file as UTF-8"
	}
	if start := cause.ContextMark.Line; start > 0 && start != cause.Mark.Line {
		message += fmt.Sprintf(" (%s from line %d)", cause.ContextMsg, start)
	}
	// The parser does not name these causes, and may stop a line late.
	lines := bytes.Split(data, []byte("\n"))
	for i := max(cause.Mark.Line-2, 0); i < min(cause.Mark.Line, len(lines)); i++ {
		if bytes.HasPrefix(bytes.TrimLeft(lines[i], " "), []byte("\t")) {
			message += fmt.Sprintf("; line %d is indented with a tab, where YAML needs spaces", i+1)
		} else if bytes.ContainsRune(lines[i], '\u00a0') {
			message += fmt.Sprintf("; line %d has a no-break space, where YAML needs a plain one", i+1)
		} else if bytes.HasPrefix(lines[i], []byte("```")) {
			message += fmt.Sprintf("; line %d is a Markdown fence, which is no part of a config", i+1)
		} else if unquotedInBrackets.Match(lines[i]) {
			message += fmt.Sprintf("; line %d has a variable inside { } or [ ], where it needs quotes", i+1)
		}
	}
	return &Error{File: d.file, Line: cause.Mark.Line, Message: message}
}

// overBudget walks the tree as a reader would, through aliases, and returns the
// line at which it grew too large, or 0.
func overBudget(node *yaml.Node, depth int, budget *int) int {
	if *budget -= nodeBytes + len(node.Value); *budget < 0 || depth > maxDepth {
		return node.Line
	}
	if node.Alias != nil && overBudget(node.Alias, depth+1, budget) > 0 {
		return node.Line
	}
	for _, child := range node.Content {
		if line := overBudget(child, depth+1, budget); line > 0 {
			return line
		}
	}
	return 0
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
