// Package cronspec turns a cron expression into the instants at which it is
// due. The answers depend on the expression alone, never on the machine or on
// when it was started, so that all replicas agree on them.
package cronspec

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // for machines without zone files

	"github.com/robfig/cron/v3"

	"github.com/sluice/sluice/internal/duration"
)

const (
	// MinInterval is the shortest interval that @every accepts.
	MinInterval = 100 * time.Millisecond
	// MaxBytes is the length of the longest expression accepted.
	MaxBytes = 1024
)

// ErrTimezone is wrapped by the errors of Parse that are about its timezone
// argument rather than the expression.
var ErrTimezone = errors.New("unknown time zone")

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Parse reads five cron fields, six with seconds first, or a descriptor such
// as @daily or @every 90s. The time zone is an IANA name, given in timezone or
// as a CRON_TZ= or TZ= prefix; the default is UTC.
func Parse(expr, timezone string) (*Spec, error) {
	if len(expr) > MaxBytes {
		return nil, fmt.Errorf("cron expression is %d bytes long; the most is %d", len(expr), MaxBytes)
	}
	zone, err := loadZone(timezone)
	if err != nil {
		return nil, fmt.Errorf("%w %q: use an IANA name such as Europe/Berlin", ErrTimezone, timezone)
	}
	spec := &Spec{zone: zone}
	if err := spec.parse(strings.Fields(expr), timezone != ""); err != nil {
		return nil, fmt.Errorf("cron %q: %w", expr, err)
	}
	return spec, nil
}

func (s *Spec) parse(words []string, zoneGiven bool) error {
	// robfig/cron panics on a zone prefix that nothing follows, so it never sees one.
	if name, ok := zonePrefix(words); ok {
		zone, err := loadZone(name)
		if err != nil || name == "" {
			return fmt.Errorf("%q is not a time zone: use an IANA name such as Europe/Berlin", name)
		}
		if zoneGiven && zone.String() != s.zone.String() {
			return fmt.Errorf("its time zone differs from the timezone setting, %s", s.zone)
		}
		s.zone, words = zone, words[1:]
	}
	if _, ok := zonePrefix(words); ok {
		return errors.New("more than one time zone")
	}
	if len(words) == 0 {
		return errors.New(`no schedule: write five fields, such as "0 7 * * *", or a descriptor, such as @daily`)
	}
	if words[0] == "@every" {
		return s.parseInterval(strings.Join(words[1:], " "))
	}
	if err := checkNotAWS(words); err != nil {
		return err
	}
	return s.parseCalendar(strings.Join(words, " "))
}

// parseInterval replaces robfig/cron's @every, which rounds to seconds.
func (s *Spec) parseInterval(text string) error {
	every, err := duration.Parse(text)
	switch {
	case err != nil:
		return errors.New("@every needs a duration, such as 90s, 1h30m or 7d")
	case every < MinInterval:
		return fmt.Errorf("the shortest interval is %v", MinInterval)
	case every%time.Millisecond != 0:
		return errors.New("the interval must be a whole number of milliseconds")
	}
	s.every = every
	return nil
}

func (s *Spec) parseCalendar(text string) error {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("only printable ASCII characters are allowed")
	}
	fields := strings.Fields(text)
	if last := len(fields) - 1; last == 4 || last == 5 {
		var err error
		if fields[last], err = withSundayAsZero(fields[last]); err != nil {
			return err
		}
	}
	parsed, err := parser.Parse(strings.Join(fields, " "))
	if err != nil {
		return err
	}
	calendar, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return errors.New("unsupported descriptor")
	}
	calendar.Location = time.UTC
	// A field of commas alone matches nothing, which robfig/cron is slow to find out.
	hasTime := calendar.Second != 0 && calendar.Minute != 0 && calendar.Hour != 0
	if !hasTime || calendar.Next(time.Unix(0, 0)).IsZero() {
		return errors.New("no date matches it, so it would never run")
	}
	s.calendar = calendar
	return nil
}

func zonePrefix(words []string) (name string, ok bool) {
	if len(words) == 0 {
		return "", false
	}
	prefix, name, found := strings.Cut(words[0], "=")
	return name, found && (prefix == "TZ" || prefix == "CRON_TZ")
}

func loadZone(name string) (*time.Location, error) {
	if name == "Local" || name == "localtime" {
		return nil, errors.New("replicas may differ in their local zone")
	}
	return time.LoadLocation(name)
}
