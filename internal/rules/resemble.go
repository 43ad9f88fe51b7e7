package rules

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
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
	letters, start := strings.Join(nameWords, ""), ""
	length := utf8.RuneCountInString(letters)
	for _, word := range typeWords {
		start += word
		startLength := utf8.RuneCountInString(start)
		if startLength > length+1 { // a producer chooses the type, however long
			break
		}
		if max(length, startLength) >= shortestName && withinOneSlip(letters, start) {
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
func withinOneSlip(a, b string) bool {
	isNotDigit := func(r rune) bool { return !unicode.IsDigit(r) }
	return slices.Equal(strings.FieldsFunc(a, isNotDigit), strings.FieldsFunc(b, isNotDigit)) && edlib.OSADamerauLevenshteinDistance(a, b) <= 1
}
