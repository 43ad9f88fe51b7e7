package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/program/journal"
	"github.com/sluice/sluice/internal/redact"
)

const (
	causesShown = 10
	// An API may word every failure differently. Past this many wordings for one status, they count as one cause.
	wordingsPerStatus = 4
	mostCauses        = 1000
)

// A tally counts lines by their state.
type tally [journal.Expired + 1]int64

// describe words the counts of some states, and leaves out those that are zero.
func (t tally) describe(states ...journal.State) string {
	var counts []string
	for _, state := range states {
		if t[state] > 0 {
			counts = append(counts, fmt.Sprint(t[state], " ", state))
		}
	}
	return strings.Join(counts, ", ")
}

// sameCommand is what carries the run on.
func (r *batchRun) sameCommand() string {
	if r.flags.Restart {
		return "the same command without --restart"
	}
	return "the same command"
}

// introduce says what the command is about to do.
func (r *batchRun) introduce() {
	switch open := r.tally[journal.Unfinished]; {
	case r.in.isEmpty():
	case r.tally[journal.Done] == int64(r.wanted):
		say("Every line has its answer from an earlier command, so nothing is sent. --restart would call them all again.")
	case open < int64(r.wanted):
		say("Carrying on: %s, %d to go.", r.tally.describe(journal.Done, journal.Failed, journal.Unknown), open)
	default:
		say("Outcomes are recorded in %s. If this is interrupted, %s carries on.", r.journal.Path(), r.sameCommand())
	}
}

// summarise prints the run's counts and the causes of failure. It gives an error unless every wanted line has its answer.
func (r *batchRun) summarise(took time.Duration) error {
	var counts tally
	var all causes
	var lacking, inDoubt int64
	for at := range r.wanted {
		l := &r.lines[at]
		state := r.journal.State(l.id)
		if counts[state]++; r.journal.LacksReply(l.id) {
			lacking++
		}
		if state == journal.Failed || state == journal.Unknown {
			o, err := r.journal.Outcome(l.id)
			if err != nil {
				return err
			}
			if mayBeCarriedOut(o) {
				inDoubt++
			}
			all.add(failure{number: l.number, reason: o.Error})
		}
	}
	out := os.Stdout
	if r.output.stream == out {
		out = os.Stderr
	}
	text := fmt.Sprintf("%d done, %d failed, %s", counts[journal.Done], counts[journal.Failed], counts.describe(journal.Unknown, journal.Expired, journal.Cancelled, journal.Unfinished))
	fmt.Fprintf(out, "%s in %v\n", strings.TrimSuffix(text, ", "), took.Round(100*time.Millisecond))
	if r.wanted < len(r.lines) {
		fmt.Fprintf(out, "These were the first %d of %d lines.\n", r.wanted, len(r.lines))
	}
	all.print(out)
	for _, c := range r.flags.Column {
		if counts[journal.Done] > lacking && !r.anyReplyHas(c.path) {
			say("No reply has %q, so the column %s is empty. Another --column, or none, rewrites the table with no call repeated.", c.path, c.name)
		}
	}
	if counts[journal.Done]+inDoubt < int64(r.wanted) {
		fmt.Fprintf(out, "To call only the lines that have no answer, run %s.\n", r.sameCommand())
	}
	if inDoubt > 0 {
		fmt.Fprintln(out, "A call that may have been carried out is sent again only with --retry-unknown.")
	}
	switch {
	case counts[journal.Done] < int64(r.wanted):
		return fmt.Errorf("%d of %d lines have no answer", int64(r.wanted)-counts[journal.Done], r.wanted)
	case lacking > 0:
		return fmt.Errorf("%d of %d lines were carried out, but their replies were not kept whole", lacking, r.wanted)
	}
	return nil
}

// print lists the commonest causes, each with its first line.
func (c *causes) print(out io.Writer) {
	sorted, others := c.sorted(), c.total
	for _, cause := range sorted[:min(len(sorted), causesShown)] {
		fmt.Fprintf(out, "  %d like line %d: %s\n", cause.count, cause.first.number, redact.Printable(cause.first.reason))
		others -= cause.count
	}
	if others > 0 {
		fmt.Fprintf(out, "  %d with other causes\n", others)
	}
}

type failure struct {
	number int64 // of the line
	reason string
}

// A cause is failures whose errors differ only in details.
type cause struct {
	count int64
	first failure
}

type causes struct {
	total    int64
	byText   map[string]*cause
	wordings map[string]int // by status
}

var (
	httpStatus = regexp.MustCompile(`^HTTP \d+`)
	// A detail is a word with a digit, @ or / in it: an ID, a number, an address or a URL.
	detail = regexp.MustCompile(`[^\s"',]*[\d@/][^\s"',]*`)
)

func (c *causes) add(f failure) {
	if c.total++; c.byText == nil {
		c.byText, c.wordings = map[string]*cause{}, map[string]int{}
	}
	status := httpStatus.FindString(f.reason)
	text := status + detail.ReplaceAllString(strings.TrimPrefix(f.reason, status), "*")
	if c.byText[text] == nil && status != "" {
		if c.wordings[status]++; c.wordings[status] > wordingsPerStatus {
			text = status + "…"
		}
	}
	if c.byText[text] == nil {
		if len(c.byText) == mostCauses {
			return
		}
		c.byText[text] = &cause{first: f}
	}
	c.byText[text].count++
}

// sorted puts the commonest first.
func (c *causes) sorted() []*cause {
	return slices.SortedFunc(maps.Values(c.byText), func(a, b *cause) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.first.number, b.first.number))
	})
}
