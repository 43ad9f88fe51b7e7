// Package completion completes the program's command line in bash, zsh and fish.
//
// Each shell's script calls the program with [Request] and the words up to the cursor. The
// answer has a line for each candidate, with any description after a tab, or is the line ":files".
package completion

import (
	"cmp"
	"embed"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/program/records"
)

// Request is the first argument of a script's call for candidates.
const Request = "__complete"

// anyFile stands for the names of files, which the shell lists.
const anyFile = ":files"

//go:embed scripts
var scripts embed.FS

// WriteScript writes the script that sets up completion in a shell.
func WriteScript(w io.Writer, shell string) error {
	script, err := scripts.ReadFile("scripts/worker." + shell)
	if err == nil {
		_, err = w.Write(script)
	}
	return err
}

// Answer writes the candidates for the last of the words, which may be empty. It connects to nothing.
func Answer(w io.Writer, app *kong.Application, words []string) error {
	if len(words) == 0 {
		return nil
	}
	before, typed := words[:len(words)-1], words[len(words)-1]
	var answer strings.Builder
	for _, candidate := range readLine(app.Node, before).candidates(typed) {
		if candidate == anyFile || strings.HasPrefix(candidate, typed) {
			answer.WriteString(candidate + "\n")
		}
	}
	_, err := io.WriteString(w, answer.String())
	return err
}

// candidates gives what may come next on the line. It looks at typed only to tell a flag from a value.
func (l line) candidates(typed string) (found []string) {
	name, _, hasValue := strings.Cut(typed, "=")
	switch flag := l.flag(name); {
	case l.awaited != nil:
		return l.values(l.awaited.Value, "")
	case hasValue && flag != nil:
		return l.values(flag.Value, name+"=")
	case strings.HasPrefix(typed, "-"):
		for _, flag := range l.flags() {
			if _, given := l.given[flag.Name]; !given || flag.IsCumulative() {
				found = append(found, "--"+flag.Name+"\t"+flag.Help)
			}
		}
	case l.arguments < len(l.command.Positional):
		return l.values(l.command.Positional[l.arguments], "")
	case l.arguments == 0:
		for _, child := range l.command.Children {
			found = append(found, child.Name+"\t"+child.Help)
		}
	}
	return found
}

// values gives what a flag or argument may be, each after the prefix.
func (l line) values(value *kong.Value, prefix string) (found []string) {
	var words []string
	switch section := sectionOf(l.command, value); {
	case value.Enum != "":
		words = value.EnumSlice()
	case value.Target.Type() == reflect.TypeFor[records.Format]():
		words = []string{string(records.JSONLines), string(records.JSONArray), string(records.CSV), string(records.TSV), string(records.Workbook)}
	case value.Name == "file" || value.Flag != nil && value.Flag.PlaceHolder == "FILE":
		return []string{anyFile}
	case section != "":
		words = declaredNames(kong.ExpandPath(cmp.Or(l.given["config"], os.Getenv("SLUICE_CONFIG"))), section)
	}
	for _, word := range words {
		if word != "" {
			found = append(found, prefix+word)
		}
	}
	return found
}
