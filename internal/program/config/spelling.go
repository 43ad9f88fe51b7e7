package config

import (
	"strings"

	"github.com/hbollon/go-edlib"
)

// nearest gives the choice that a word is probably a slip for, or "".
func nearest(word string, choices []string) string {
	best, limit := "", min(2, (len(word)+1)/3)
	for _, choice := range choices {
		if len(word) > len(choice)+limit {
			continue
		}
		if n := edlib.OSADamerauLevenshteinDistance(strings.ToLower(word), strings.ToLower(choice)); n <= limit {
			best, limit = choice, n-1
		}
	}
	return best
}
