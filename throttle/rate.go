package throttle

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/limit/ledger"
)

// Window is the way in which a [Rate] counts.
type Window string

const (
	// Sliding admits at most Count in any span of Per. It is the default.
	Sliding Window = "sliding"
	// Fixed admits at most Count in each aligned window. Days, weeks (from
	// Monday) and months start at midnight in the rate's time zone; shorter
	// windows are aligned to the Unix epoch.
	Fixed Window = "fixed"
	// Bucket admits at most Burst + Count×t/Per in any span t. A refund by
	// [Permit.Settle] puts tokens back, up to Burst.
	Bucket Window = "bucket"
)

// Rate is a number of tokens in a period. Window, Burst and Timezone default to those of its [Limit].
type Rate struct {
	Count int64         `json:"count"`
	Per   time.Duration `json:"per,omitzero"`
	// Months takes the place of Per, for a fixed window of calendar months.
	Months int    `json:"months,omitzero"`
	Window Window `json:"window,omitzero"`
	// Burst is the size of a Bucket. The default of 1 spaces calls evenly.
	Burst int64 `json:"burst,omitzero"`
	// Timezone is an IANA name, for a Fixed window of days or months. The default is UTC.
	Timezone string `json:"timezone,omitzero"`
}

const (
	maxCount     = limit.MaxCost
	minPeriod    = 10 * time.Millisecond
	maxPeriod    = 366 * ledger.Day
	maxMonths    = 12
	maxRateBytes = 64
)

var (
	ratePattern   = regexp.MustCompile(`^(-?\d+(?:_\d+)*|[1-9]\d{0,2}(?:,\d{3})+|\d*\.\d+)\s*(?:/|\sper\s)\s*(.+)$`)
	periodPattern = regexp.MustCompile(`^(\d*)\s*([a-z]+)$`)
	// Much of the world writes five thousand as 5.000.
	dottedThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

// ParseRate reads a rate as people type it: "10/s", "100/min", "200 / 10m",
// "5,000 per hour", "1/day", "1000/month".
//
// A fractional count is rounded up and the period lengthened to match, to the
// next microsecond: "0.5/s" is 1 in 2s, and "2.5/s" is 3 in 1.2s. That keeps the
// rate, with as few calls in the written period as whole calls allow.
func ParseRate(text string) (Rate, error) {
	if len(text) > maxRateBytes {
		return Rate{}, fmt.Errorf("a rate is at most %d bytes, and this one has %d", maxRateBytes, len(text))
	}
	words := strings.Join(strings.Fields(text), " ")
	parts := ratePattern.FindStringSubmatch(strings.ToLower(words))
	if parts == nil {
		return Rate{}, fmt.Errorf("%q is not a rate: write a number and a period, such as 10/s, 0.5/s or 200/10m", text)
	}
	if dottedThousands.MatchString(parts[1]) {
		return Rate{}, fmt.Errorf("%q could mean thousands or a fraction: write %s or %s0", text, strings.Replace(parts[1], ".", "", 1), parts[1])
	}
	rate, ok := parsePeriod(parts[2])
	if !ok {
		return Rate{}, fmt.Errorf("%q has no period that Sluice knows: use ms, s, min, hour, day, week or month", text)
	}
	if strings.HasSuffix(words, "M") {
		return Rate{}, fmt.Errorf("%q could mean minutes or months: write min or month", text)
	}
	count, _ := new(big.Rat).SetString(strings.NewReplacer(",", "", "_", "").Replace(parts[1])) // the pattern admits only decimals
	rate, err := rate.withCount(count)
	if err != nil {
		return Rate{}, fmt.Errorf("%q: %w", text, err)
	}
	return rate, nil
}

// withCount gives the checked rate of count tokens in r's period.
func (r Rate) withCount(count *big.Rat) (Rate, error) {
	r.Count = roundUp(count)
	if count.IsInt() || r.Count > maxCount {
		return r, r.check()
	}
	stretch := new(big.Rat).Quo(big.NewRat(r.Count, 1), count)
	months := new(big.Rat).Mul(stretch, big.NewRat(int64(r.Months), 1))
	if !months.IsInt() {
		return r, errors.New("months differ in length, so write a whole number of calls in a whole number of months")
	}
	micros := new(big.Rat).Mul(stretch, big.NewRat(int64(r.Per), int64(time.Microsecond)))
	r.Months = int(min(roundUp(months), maxMonths+1))
	r.Per = time.Duration(min(roundUp(micros), maxPeriod.Microseconds()+1)) * time.Microsecond
	return r, r.check()
}

// roundUp gives 0 for a negative number, and the largest int64 for one beyond it.
func roundUp(x *big.Rat) int64 {
	n, remainder := new(big.Int).QuoRem(x.Num(), x.Denom(), new(big.Int))
	n.Add(n, big.NewInt(int64(remainder.Sign())))
	switch {
	case x.Sign() < 0:
		return 0
	case !n.IsInt64():
		return math.MaxInt64
	}
	return n.Int64()
}

func parsePeriod(text string) (Rate, bool) {
	parts := periodPattern.FindStringSubmatch(text)
	if parts == nil {
		per, err := duration.Parse(text)
		return Rate{Per: per}, err == nil
	}
	times := int64(1)
	if parts[1] != "" {
		times, _ = strconv.ParseInt(parts[1], 10, 64)
	}
	if parts[2] == "mo" || parts[2] == "month" || parts[2] == "months" {
		return Rate{Months: int(min(times, maxMonths+1))}, true
	}
	unit, known := duration.Units[parts[2]]
	if !known {
		return Rate{}, false
	}
	return Rate{Per: unit * time.Duration(min(times, int64(maxPeriod/unit)+1))}, true
}

func (r Rate) check() error {
	switch {
	case r.Count < 1 || r.Count > maxCount:
		return fmt.Errorf("the count must be from 1 to %d", int64(maxCount))
	case r.Months != 0 && r.Per != 0:
		return fmt.Errorf("the period is both %s and %d months", r.Per, r.Months)
	case r.Months < 0 || r.Months > maxMonths:
		return fmt.Errorf("the period must be from 1 to %d months", maxMonths)
	case r.Months == 0 && (r.Per < minPeriod || r.Per > maxPeriod):
		return fmt.Errorf("the period must be from %s to %d days", minPeriod, maxPeriod/ledger.Day)
	case r.Per%time.Microsecond != 0:
		return fmt.Errorf("the period %s is not a whole number of microseconds", r.Per)
	}
	return nil
}

// String gives the count and the period in a form that [ParseRate] reads.
func (r Rate) String() string {
	if r.Months != 0 {
		return fmt.Sprintf("%d/%dmo", r.Count, r.Months)
	}
	for _, name := range []string{"d", "h", "m", "s", "ms"} {
		if unit := duration.Units[name]; r.Per != 0 && r.Per%unit == 0 {
			return fmt.Sprintf("%d/%d%s", r.Count, r.Per/unit, name)
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, r.Per)
}

// String gives the rate and its use, such as "100/1m (30 used, 70 remaining)". For the rate alone, use the field Rate.
func (u RateUsage) String() string {
	var reserved string
	if u.Reserved > 0 {
		reserved = fmt.Sprintf(", %d reserved", u.Reserved)
	}
	return fmt.Sprintf("%s (%d used, %d remaining%s)", u.Rate, u.Used, u.Remaining, reserved)
}

func (r Rate) followsCalendar() bool {
	return r.Window == Fixed && r.Per%ledger.Day == 0
}
