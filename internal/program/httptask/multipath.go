package httptask

import (
	"strings"

	"github.com/tidwall/gjson"
)

// checkMembers reports a missing member of a gjson multipath such as
// {"a":request.b}, which gjson would leave out without a word.
// within is the path that led to document, for the error.
func checkMembers(document gjson.Result, path, within string) error {
	start := indexOutside(path, func(i int) bool {
		return (path[i] == '{' || path[i] == '[') && (i == 0 || path[i-1] == '.' || path[i-1] == '|')
	})
	if start < 0 {
		return nil
	}
	documents := []gjson.Result{document}
	if start > 0 {
		parent := path[:start-1]
		if !document.Get(parent).Exists() {
			return missingField(within + parent)
		}
		documents[0], within = document.Get(parent), within+path[:start]
		if strings.HasSuffix(path[:start], "#.") { // the multipath applies to each item
			documents = document.Get(path[:start] + "@this").Array()
		}
	}
	members, rest := splitMembers(path[start+1:])
	if path[start] == '[' && rest != "" {
		return nil // such as [to,cc].@flatten, which gathers whatever there is
	}
	for _, document := range documents {
		for _, member := range members {
			if !document.Get(member).Exists() {
				return missingField(within + member)
			}
			if err := checkMembers(document, member, within); err != nil {
				return err
			}
		}
	}
	return nil
}

// splitMembers takes the text after a multipath's opening bracket. It gives
// the members' paths without their names, and what follows the closing bracket.
func splitMembers(text string) (paths []string, rest string) {
	for {
		end := indexOutside(text, func(i int) bool { return strings.IndexByte(",]}", text[i]) >= 0 })
		if end < 0 {
			return paths, ""
		}
		member := text[:end]
		// A colon after an @ belongs to that modifier.
		if at := indexOutside(member, func(i int) bool { return member[i] == ':' || member[i] == '@' && i > 0 }); at >= 0 && member[at] == ':' {
			member = member[at+1:]
		}
		if member != "" {
			paths = append(paths, member)
		}
		if text[end] != ',' {
			return paths, text[end+1:]
		}
		text = text[end+1:]
	}
}

// indexOutside gives the first match that is not escaped, quoted or in brackets, or -1.
func indexOutside(path string, matches func(i int) bool) int {
	depth, quoted := 0, false
	for i := 0; i < len(path); i++ {
		switch c := path[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && matches(i):
			return i
		case c == '(' || c == '[' || c == '{':
			depth++
		case c == ')' || c == ']' || c == '}':
			depth--
		}
	}
	return -1
}
