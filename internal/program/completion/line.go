package completion

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// A line is what the words before the cursor say. Kong's own parser would refuse a line that is not finished.
type line struct {
	command   *kong.Node
	arguments int               // how many the command has been given
	given     map[string]string // the flags' values, by name
	awaited   *kong.Flag        // the last word, if it is a flag whose value comes next
}

func readLine(root *kong.Node, words []string) line {
	l := line{command: root, given: map[string]string{}}
	for _, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		child := slices.IndexFunc(l.command.Children, func(child *kong.Node) bool { return child.Name == word })
		switch flag := l.flag(name); {
		case l.awaited != nil:
			l.given[l.awaited.Name], l.awaited = word, nil
		case flag != nil && (hasValue || flag.IsBool()):
			l.given[flag.Name] = value
		case flag != nil:
			l.awaited = flag
		case child >= 0:
			l.command = l.command.Children[child]
		default:
			l.arguments++
		}
	}
	return l
}

// flags gives those of the command and of the commands above it.
func (l line) flags() []*kong.Flag { return slices.Concat(l.command.AllFlags(true)...) }

// flag finds a flag as it is typed, such as --config or -c, or gives nil.
func (l line) flag(word string) *kong.Flag {
	for _, flag := range l.flags() {
		if word == "--"+flag.Name || flag.Short != 0 && word == "-"+string(flag.Short) {
			return flag
		}
	}
	return nil
}
