package rules

import (
	"slices"
	"strings"
	"unicode"
)

// shortestName is the fewest letters in which one slip is more likely a mistake than another name.
const shortestName = 4

// Resembles tells whether a rule's name could be a mistake for a type, or for the type's first words.
// They may differ in case, in separators, and in either the order of their words or one slip of a letter.
func Resembles(name, taskType string) bool {
	nameWords, typeWords := words(name), words(taskType)
	if len(nameWords) > 0 && slices.Equal(slices.Sorted(slices.Values(nameWords)), slices.Sorted(slices.Values(typeWords))) {
		return true
	}
	letters := []rune(strings.Join(nameWords, ""))
	var start []rune
	for _, word := range typeWords {
		start = append(start, []rune(word)...)
		if max(len(letters), len(start)) >= shortestName && withinOneSlip(letters, start) {
			return true
		}
	}
	return false
}

func words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// withinOneSlip allows one letter that is added, dropped, changed or swapped with the next.
// A digit is never a slip, since versions and shards are named that way.
func withinOneSlip(a, b []rune) bool {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	if slices.ContainsFunc(a, unicode.IsDigit) || slices.ContainsFunc(b, unicode.IsDigit) {
		return false
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return swapped || max(len(a), len(b)) <= 1
}
