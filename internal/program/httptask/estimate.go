package httptask

import (
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// What a chat API adds around the text, in tokens.
const (
	tokensPerRequest = 8
	tokensPerItem    = 4 // each message, or other object or list
)

const maxEstimateDepth = 64

// An Estimate is a cost in an LLM's tokens, worked out from a payload's text.
type Estimate struct {
	Tokens    []string // paths to text, or to lists and objects that hold it
	Plus      []string // paths to whole numbers
	FixedPlus int64
	Template  int64 // the tokens of a body template's own text
}

// String says what is counted.
func (e *Estimate) String() string {
	text := strings.Join(append([]string{"the tokens in " + strings.Join(e.Tokens, " and ")}, e.Plus...), " plus ")
	if e.FixedPlus > 0 {
		text += fmt.Sprint(" plus ", e.FixedPlus)
	}
	if e.Template > 0 {
		text += fmt.Sprintf(" plus %d for the body's own text", e.Template)
	}
	return text
}

func (e *Estimate) cost(payload []byte) (int64, error) {
	cost := tokensPerRequest + e.FixedPlus + e.Template
	for _, path := range e.Tokens {
		value, err := field(payload, path)
		if err != nil {
			return 0, err
		}
		cost += valueTokens(value, 0)
	}
	for _, path := range e.Plus {
		count, err := countField(payload, path)
		if err != nil {
			return 0, err
		}
		cost = min(cost+count, maxCount)
	}
	return cost, nil
}

// RealCost reads from a reply the cost that replaces the estimate. The limit must have a Settle.
func (l Limit) RealCost(reply []byte) (int64, error) { return countField(reply, l.Settle) }

func valueTokens(value gjson.Result, depth int) int64 {
	switch {
	case value.Type == gjson.String:
		return textTokens(value.Str)
	case value.Type != gjson.JSON || depth == maxEstimateDepth: // each level reads its text again
		return textTokens(value.Raw)
	}
	tokens := int64(tokensPerItem)
	value.ForEach(func(key, item gjson.Result) bool {
		tokens += textTokens(key.Str) + valueTokens(item, depth+1) + 1
		return true
	})
	return tokens
}

// commonScripts are those in which tokenizers join at least some of a character's bytes.
var commonScripts = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Cyrillic, unicode.Arabic}

// textTokens errs high for the common tokenizers. They join lower-case letters well, and digits,
// capitals and signs badly, and they may split a rare script into its bytes.
func textTokens(text string) int64 {
	var tokens float64
	letters := 0 // lower-case ones in a row
	for i, r := range text {
		switch {
		case isLower(text[i]):
			if letters++; letters%5 == 1 || letters%5 == 3 {
				tokens++
			}
			continue
		case r == ' ' && i+1 < len(text) && isLower(text[i+1]): // part of the word's first token
		case r >= utf8.RuneSelf && unicode.In(r, commonScripts...):
			tokens += 0.75 * float64(utf8.RuneLen(r))
		default:
			tokens += float64(utf8.RuneLen(r))
		}
		letters = 0
	}
	return int64(math.Ceil(tokens))
}

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
