package schema

import (
	"fmt"
	"math"
	"strings"
)

// A Node is a JSON Schema, with the keywords of draft 7 that the config needs.
type Node struct {
	Dialect       string   `json:"$schema,omitempty"`
	Title         string   `json:"title,omitempty"`
	Description   string   `json:"description,omitempty"`
	Ref           string   `json:"$ref,omitempty"`
	Type          []string `json:"type,omitempty"`
	Enum          []string `json:"enum,omitempty"`
	Pattern       string   `json:"pattern,omitempty"`
	Minimum       *float64 `json:"minimum,omitempty"`
	Maximum       *float64 `json:"maximum,omitempty"`
	Items         *Node    `json:"items,omitempty"`
	MinItems      int      `json:"minItems,omitempty"`
	MaxItems      int      `json:"maxItems,omitempty"`
	Properties    keys     `json:"properties,omitempty"`
	Required      []string `json:"required,omitempty"`
	PropertyNames *Node    `json:"propertyNames,omitempty"`
	Others        any      `json:"additionalProperties,omitempty"` // false, or a Node
	AllOf         []Node   `json:"allOf,omitempty"`
	AnyOf         []Node   `json:"anyOf,omitempty"`
	OneOf         []Node   `json:"oneOf,omitempty"`
	Not           *Node    `json:"not,omitempty"`
	Definitions   keys     `json:"definitions,omitempty"`

	// Choices are the words that a value may be, and Least and Most bound a whole number.
	// They are for the loader. The keywords above say the same to editors.
	Choices     []string `json:"-"`
	Least, Most int64    `json:"-"`
}

type keys map[string]Node

// about gives a key its description. Draft 7 ignores what stands beside a
// $ref, so a reference is wrapped.
func (n Node) about(description string) Node {
	if n.Ref != "" {
		n = Node{AllOf: []Node{n}}
	}
	n.Description = description
	return n
}

func ref(definition string) Node { return Node{Ref: "#/definitions/" + definition} }

func is(types ...string) Node { return Node{Type: types} }

func anyOf(choices ...Node) Node { return Node{AnyOf: choices} }

func has(names ...string) Node { return Node{Required: names} }

// mapping allows only the given keys. If it needs none, it may be left empty, which is null in YAML.
func mapping(properties keys, required ...string) Node {
	n := Node{Type: []string{"object"}, Properties: properties, Required: required, Others: false}
	if len(required) == 0 {
		n.Type = append(n.Type, "null")
	}
	return n
}

// notEmpty is for a mapping that may not be left empty, though it needs no one key.
func (n Node) notEmpty() Node {
	n.Type = []string{"object"}
	return n
}

// with adds a rule about which keys go together.
func (n Node) with(rule Node) Node {
	n.AllOf = append(n.AllOf, rule)
	return n.notEmpty()
}

// named maps names of the user's choice to values.
func named(value Node) Node { return Node{Type: []string{"object", "null"}, Others: value} }

func (n Node) namesMatching(pattern string) Node {
	n.PropertyNames = &Node{Pattern: pattern}
	return n
}

// list also allows one item without brackets. If most is 0, there is no bound.
func list(item Node, least, most int) Node {
	return anyOf(item, Node{Type: []string{"array"}, Items: &item, MinItems: least, MaxItems: most})
}

// text is any single value, since the loader reads 8080 and true as they are written.
func text() Node { return is("string", "number", "boolean") }

// matching is a string that fits the pattern, or that holds a ${VARIABLE}.
func matching(pattern string) Node {
	return Node{Type: []string{"string"}, Pattern: pattern + `|\$\{`}
}

// choice lists the words for editors to offer, and accepts them in any case.
func choice(words ...string) Node {
	n := anyOf(Node{Enum: words}, matching(anyCase(words...)))
	n.Choices = words
	return n
}

// anyCase spells out both cases of each letter, since a schema's patterns have no flags.
func anyCase(words ...string) string {
	var pattern strings.Builder
	for _, r := range strings.Join(words, "|") {
		if r >= 'a' && r <= 'z' {
			fmt.Fprintf(&pattern, "[%c%c]", r, r-'a'+'A')
		} else {
			pattern.WriteRune(r)
		}
	}
	return `^\s*(` + pattern.String() + `)\s*$`
}

// whole is a whole number, which may also be quoted or written as 1_000.
// A pattern applies only to strings, and bounds only to numbers.
func whole(least, most int64) Node {
	n := matching(`^[\s_]*[+-]?[0-9][0-9_]*\s*$`)
	n.Type, n.Minimum = []string{"integer", "string"}, new(float64(least))
	n.Least, n.Most = least, most
	if most != math.MaxInt64 {
		n.Maximum = new(float64(most))
	}
	return n
}

// number is a number that may also be quoted, if the string fits the pattern.
func number(least, most float64, pattern string) Node {
	n := matching(pattern)
	n.Type, n.Minimum, n.Maximum = []string{"number", "string"}, &least, &most
	return n
}
