// Package causes tells which errors have the same cause, though their words name different tasks.
package causes

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/hibiken/asynq"
)

const (
	maxBytes, searchedBytes = 300, 2000

	gap = "…"
)

var (
	// All of a URL but its host may be a secret, or differ for each task.
	address = regexp.MustCompile(`(\w+://)(?:[^\s/"]*@)?([^\s/?#"]*)[^\s"]*`)
	// A word with a digit or an @ is taken for an ID, a number or a mailbox.
	particular = `[\w.+-]*[\d@][\w.+@-]*`
	// These have digits too, but tell causes apart.
	statusOrHost = `(?i:HTTP|status|code)\W{1,3}[1-5]\d\d\b|://[^\s/"]*`
	errorCode    = `(?i:code|error|errno)\W{1,4}[A-Za-z_]*\d+\b`

	keepingCodes  = regexp.MustCompile(`(` + statusOrHost + `|` + errorCode + `)|` + particular)
	droppingCodes = regexp.MustCompile(`(` + statusOrHost + `)|` + particular)
)

// Clean gives an error's text cut short, and with each URL cut to its host.
func Clean(text string) string {
	if len(text) > searchedBytes {
		text = text[:searchedBytes]
		lastWord := strings.LastIndexAny(text, ` "`) + 1
		if at := strings.Index(text[lastWord:], "://"); at >= 0 { // half a URL may show its password as a host
			text = text[:lastWord+at]
		}
		text = strings.ToValidUTF8(text, "") + gap
	}
	return Shorten(address.ReplaceAllString(withoutSkipRetry(text), "$1$2"))
}

// Shorten gives as much of an error's text as suits a table.
func Shorten(text string) string {
	if text = withoutSkipRetry(text); len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + gap
	}
	return text
}

func withoutSkipRetry(text string) string {
	text = strings.TrimSuffix(text, " ("+asynq.SkipRetry.Error()+")")
	return strings.TrimSuffix(text, ": "+asynq.SkipRetry.Error())
}

// General leaves the IDs, numbers and mailboxes out of a clean text. It keeps statuses, hosts and error codes.
func General(text string) string { return blank(text, keepingCodes) }

// Outermost keeps only the first clause of a general text, such as "HTTP 404 Not Found", and no error code.
func Outermost(text string) string {
	if first, _, hasMore := strings.Cut(text, ": "); hasMore {
		text = first + ": " + gap
	}
	return blank(text, droppingCodes)
}

// blank puts a gap for each match of the pattern, except for the matches of its group.
func blank(text string, pattern *regexp.Regexp) string {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		return cmp.Or(pattern.FindStringSubmatch(match)[1], gap)
	})
}
