package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/program/schema"
	"github.com/sluice/sluice/internal/redact"
)

// A value is one node of the file. Its readers return zero when the key is
// absent, and report a fault to the document when it holds the wrong thing.
type value struct {
	doc    *document
	node   *yaml.Node // nil when absent
	parent *value     // nil at the top
	line   int
	field  string
	name   string // the key that it stands under

	declared schema.Node // what the schema says of that key

	mayLackSecrets   bool // see forCalls
	literalVariables bool // see withLiteralVariables
}

func (v value) present() bool   { return v.node != nil }
func (v value) isMapping() bool { return v.present() && v.node.Kind == yaml.MappingNode }
func (v value) isScalar() bool  { return v.present() && v.node.Kind == yaml.ScalarNode }

func (v value) required() value {
	if !v.present() {
		v.fail("is required")
	}
	return v
}

func (v value) child(node *yaml.Node, line int, name string) value {
	if node != nil && node.Alias != nil {
		node = node.Alias
	}
	field := v.field + "." + name
	if v.field == "" {
		field = name
	}
	return value{doc: v.doc, node: node, parent: &v, line: line, field: field, name: name, mayLackSecrets: v.mayLackSecrets, literalVariables: v.literalVariables}
}

// list reads a sequence. Anything else is a list of one.
func (v value) list() []value {
	if !v.present() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(node, node.Line, "")
		items[i].field = fmt.Sprintf("%s[%d]", v.field, i)
	}
	return items
}

// entries reads a mapping in order, followed by what its << keys add.
func (v value) entries() []value {
	if !v.present() || isNull(v.node) {
		return nil
	}
	if !v.isMapping() {
		v.fail("must be a mapping of keys to values")
		return nil
	}
	var entries, merged []value
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := pair[0]
		entry := v.child(pair[1], key.Line, key.Value)
		switch {
		case key.Kind == yaml.MappingNode: // as YAML reads {{field}}
			v.fail(`put a placeholder in quotes: "{{field}}"`)
		case key.Kind != yaml.ScalarNode:
			v.fail("a key must be text")
		case key.ShortTag() == "!!merge":
			for _, source := range entry.list() {
				source.field = v.field
				merged = append(merged, source.entries()...)
			}
		case lines[key.Value] > 0:
			entry.fail(fmt.Sprintf("is already set on line %d", lines[key.Value]))
		default:
			lines[key.Value] = key.Line
			entries = append(entries, entry)
		}
	}
	for _, entry := range merged {
		if lines[entry.name] == 0 {
			lines[entry.name] = entry.line
			entries = append(entries, entry)
		}
	}
	return entries
}

// entry gives one key of a mapping, which may be absent.
func (v value) entry(name string) value {
	for _, entry := range v.entries() {
		if entry.name == name {
			return entry
		}
	}
	return v.child(nil, v.line, name)
}

// fields reads a mapping that may have only the keys that the schema gives it.
func (v value) fields(mapping schema.Node) map[string]value {
	names := slices.Sorted(maps.Keys(mapping.Properties))
	fields := make(map[string]value, len(names))
	for _, name := range names {
		fields[name] = v.child(nil, v.line, name)
	}
	var unknown []value
	for _, entry := range v.entries() {
		if declared, known := mapping.Properties[entry.name]; known {
			entry.declared = declared
			fields[entry.name] = entry
		} else {
			unknown = append(unknown, entry)
		}
	}
	for _, entry := range unknown {
		if meant := nearest(entry.name, names); meant != "" && !fields[meant].present() {
			entry.fail("unknown key; did you mean " + meant + "?")
			fields[meant].markFailed()
		} else {
			entry.fail("unknown key; the keys here are " + strings.Join(names, ", "))
		}
	}
	if v.present() && !v.isMapping() && !isNull(v.node) {
		for _, field := range fields {
			field.markFailed()
		}
	}
	return fields
}

// text reads a scalar as it is written, with ${VAR} filled in. Filling happens
// after parsing, so a variable's content is never read as YAML.
func (v value) text() string { return v.secretText(redact.Secrets{}) }

// secretText is text that also adds the variables it used to secrets.
func (v value) secretText(secrets redact.Secrets) string {
	switch {
	case !v.present():
		return ""
	case !v.isScalar():
		v.fail("must be a single value; put text that begins with { or [ in quotes")
		return ""
	case isNull(v.node):
		v.fail("has no value")
		return ""
	}
	v.checkBareVariables()
	text := variable.ReplaceAllStringFunc(v.node.Value, func(reference string) string { return v.expand(reference, secrets) })
	if v.faulty() {
		return ""
	}
	return text
}

// word reads text that is not empty, less the space around it.
func (v value) word(fallback string) string {
	if !v.present() {
		return fallback
	}
	text := strings.TrimSpace(v.text())
	if text == "" {
		v.fail("is empty")
	}
	return text
}

// choice reads one of the words that the schema offers for the key.
func (v value) choice() string { return v.oneOf(v.declared.Choices...) }

// oneOf reads one of the choices, in any case.
func (v value) oneOf(choices ...string) string {
	text := strings.ToLower(v.word(""))
	if v.present() && !slices.Contains(choices, text) {
		v.fail("must be one of " + strings.Join(choices, ", "))
		return ""
	}
	return text
}

func (v value) boolean() bool {
	return slices.Contains([]string{"true", "yes", "on"}, v.oneOf("true", "false", "yes", "no", "on", "off"))
}

// optionalBoolean gives nil when the key is absent.
func (v value) optionalBoolean() *bool {
	if !v.present() {
		return nil
	}
	return new(v.boolean())
}

// number reads a whole number within the bounds that the schema gives the key.
func (v value) number(fallback int64) int64 {
	return v.numberIn(fallback, v.declared.Least, v.declared.Most)
}

func (v value) numberIn(fallback, least, most int64) int64 {
	if !v.present() {
		return fallback
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(v.word(""), "_", ""), 10, 64)
	if err != nil || n < least || n > most {
		v.fail(fmt.Sprintf("must be a whole number from %d to %d", least, most))
		return fallback
	}
	return n
}

func (v value) duration(fallback, least time.Duration) time.Duration {
	if !v.present() {
		return fallback
	}
	d, err := duration.Parse(strings.ReplaceAll(v.word(""), " ", ""))
	v.check(err)
	if d < least {
		v.fail(fmt.Sprintf("must be at least %v", least))
	}
	if v.faulty() {
		return fallback
	}
	return d
}

// path reads a file's name, relative to the config's folder.
func (v value) path() string {
	name := v.word("")
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(v.doc.file), name)
}
