package config

import (
	"math"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/program/httptask"
	"github.com/sluice/sluice/internal/program/schema"
)

// readBody reads a path or a template into a task that has its headers.
func readBody(v value, task *httptask.Task) {
	if !v.present() || v.isScalar() {
		if v.present() && strings.Contains(v.node.Value, "{{") {
			v.fail(`must be a bare path such as request, or a mapping such as {text: "{{name}}"}`)
		}
		task.Body = readPath(v)
		return
	}
	switch contentType := strings.ToLower(task.Headers["Content-Type"]); {
	case task.SendsForm() && !v.isMapping():
		v.fail("must be a mapping, since the Content-Type is that of a form")
	case !task.SendsForm() && contentType != "" && !strings.Contains(contentType, "json"):
		v.fail("a template builds JSON or an application/x-www-form-urlencoded form, and the Content-Type is neither")
	}
	task.Template = &httptask.Template{}
	if addToTemplate(v.forCalls(), task); v.faulty() {
		return
	}
	for _, limit := range task.Limits {
		if limit.Estimate != nil {
			limit.Estimate.Template = task.Template.Tokens()
		}
	}
}

func addToTemplate(v value, task *httptask.Task) {
	template := task.Template
	switch {
	case v.isMapping():
		template.AddJSON("{")
		for i, entry := range v.entries() {
			if i > 0 {
				template.AddJSON(",")
			}
			if strings.Contains(entry.name, "{{") {
				entry.fail("a placeholder may stand in a value, not in a key")
			}
			template.AddJSON(string(appendString(nil, entry.name)) + ":")
			addToTemplate(entry, task)
		}
		template.AddJSON("}")
	case v.node.Kind == yaml.SequenceNode:
		template.AddJSON("[")
		for i, item := range v.list() {
			if i > 0 {
				template.AddJSON(",")
			}
			addToTemplate(item, task)
		}
		template.AddJSON("]")
	case v.node.ShortTag() == "!!str":
		// Elsewhere a variable or a file may be a template itself, such as a long prompt.
		if httptask.NamesCredential(v.name) {
			v = v.withLiteralVariables()
		}
		v.check(template.AddString(v.secretText(task.Secrets)))
	default:
		template.AddJSON(string(v.appendJSON(nil)))
	}
}

// readCost reads a number, a path or an estimate of tokens.
func readCost(v value, limit *httptask.Limit) {
	if !v.isMapping() {
		limit.Cost, limit.FixedCost = readPathOrNumber(v, 1, math.MaxInt64)
		return
	}
	f := v.fields(schema.Estimate)
	limit.Estimate = &httptask.Estimate{}
	for _, item := range f["tokens"].required().list() {
		limit.Estimate.Tokens = append(limit.Estimate.Tokens, readPath(item))
	}
	if f["tokens"].present() && len(limit.Estimate.Tokens) == 0 {
		f["tokens"].fail("needs the path of some text, such as prompt")
	}
	for _, item := range f["plus"].list() {
		path, number := readPathOrNumber(item, 0, math.MaxInt32)
		if limit.Estimate.FixedPlus += number; path != "" {
			limit.Estimate.Plus = append(limit.Estimate.Plus, path)
		}
	}
}

func readPathOrNumber(v value, least, most int64) (path string, number int64) {
	if path = readPath(v); path != "" && strings.Trim(path, "+-.0123456789_") == "" {
		return "", v.numberIn(0, least, most)
	}
	return path, 0
}
