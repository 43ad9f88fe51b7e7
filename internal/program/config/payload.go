package config

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/program/httptask"
)

// readPayload gives the text of a schedule's payload around each {{tick}}.
func readPayload(v value) []string {
	text := "{}"
	if v.isScalar() {
		text = v.text()
	} else if v.present() {
		text = string(v.appendJSON(nil))
	}
	if v.faulty() {
		return nil
	}
	aroundTick, err := httptask.SplitAround(text, "tick")
	v.check(err)
	return aroundTick
}

// appendJSON writes a value as JSON, with its keys in order and its numbers as
// they are written. What only YAML takes for a number or a date, such as the
// postcode 01234, stays text.
func (v value) appendJSON(out []byte) []byte {
	switch tag := v.node.ShortTag(); {
	case v.node.Kind == yaml.MappingNode:
		out = append(out, '{')
		for i, entry := range v.entries() {
			if i > 0 {
				out = append(out, ',')
			}
			out = entry.appendJSON(append(appendString(out, entry.name), ':'))
		}
		return append(out, '}')
	case v.node.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for i, item := range v.list() {
			if i > 0 {
				out = append(out, ',')
			}
			out = item.appendJSON(out)
		}
		return append(out, ']')
	case tag == "!!null":
		return append(out, "null"...)
	case tag == "!!bool" || tag == "!!int" || tag == "!!float":
		if literal := []byte(strings.ToLower(v.node.Value)); json.Valid(literal) {
			return append(out, literal...)
		}
	}
	return appendString(out, v.text())
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always has a JSON form
	return append(out, quoted...)
}
