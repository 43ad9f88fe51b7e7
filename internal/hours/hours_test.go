package hours_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/hours"
)

func TestNextGivesTheWindowOnTheWallClock(t *testing.T) {
	for _, c := range []struct{ name, from, to, days, zone, now, opens, closes string }{
		{"inside", "08:00", "20:00", "", "", "2027-01-04T08:00:00Z", "2027-01-04T08:00:00Z", "2027-01-04T20:00:00Z"},
		{"at the close on a Friday", "08:00", "20:00", "mon-fri", "", "2027-01-08T20:00:00Z", "2027-01-11T08:00:00Z", "2027-01-11T20:00:00Z"},
		{"Friday night on Saturday", "22:00", "06:00", "Friday", "", "2027-01-09T05:00:00Z", "2027-01-08T22:00:00Z", "2027-01-09T06:00:00Z"},
		{"whole days", "", "", "sat, sun", "Asia/Tokyo", "2027-01-04T00:00:00Z", "2027-01-09T00:00:00+09:00", "2027-01-10T00:00:00+09:00"},
		{"a range across the weekend", "09:00", "24:00", "fri-mon", "", "2027-01-04T23:59:59Z", "2027-01-04T09:00:00Z", "2027-01-05T00:00:00Z"},
		{"opens in a gap", "02:30", "04:00", "", "America/New_York", "2027-03-14T00:00:00-05:00", "2027-03-14T03:00:00-04:00", "2027-03-14T04:00:00-04:00"},
		{"all in a gap", "02:10", "02:50", "", "America/New_York", "2027-03-14T00:00:00-05:00", "2027-03-15T02:10:00-04:00", "2027-03-15T02:50:00-04:00"},
		{"repeated", "01:10", "01:20", "", "America/New_York", "2027-11-07T01:30:00-04:00", "2027-11-07T01:10:00-05:00", "2027-11-07T01:20:00-05:00"},
		{"the end of a leap year", "08:00", "09:00", "", "Europe/Paris", "2040-12-31T12:00:00Z", "2041-01-01T08:00:00+01:00", "2041-01-01T09:00:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			week, zone := parse(t, c.from, c.to, c.days, c.zone)
			now, _ := time.Parse(time.RFC3339, c.now)
			opens, closes := week.Next(now, zone)
			if got := opens.Format(time.RFC3339) + " " + closes.Format(time.RFC3339); got != c.opens+" "+c.closes {
				t.Errorf("got %s, want %s %s", got, c.opens, c.closes)
			}
		})
	}
}

func TestNextAgreesWithReadingTheClockEachMinute(t *testing.T) {
	// These change their clocks at midnight, by half an hour, by two hours, or, in 2011, by a day.
	zones := []string{"America/New_York", "Europe/Dublin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca", "Pacific/Apia", "Asia/Kathmandu", "UTC"}
	random := rand.New(rand.NewPCG(1, 2))
	minute := func() int { // mostly in the night, when clocks change
		if random.IntN(3) == 0 {
			return random.IntN(24 * 60)
		}
		return (23*60 + 15*random.IntN(21)) % (24 * 60)
	}
	clock := func(m int) string { return fmt.Sprintf("%02d:%02d", m/60, m%60) }
	for range 4000 {
		from, to, mask := minute(), minute(), 1+random.IntN(127)
		if from == to {
			continue
		}
		var days []string
		for d := range 7 {
			if mask>>d&1 == 1 {
				days = append(days, time.Weekday(d).String()[:3])
			}
		}
		week, zone := parse(t, clock(from), clock(to), strings.Join(days, ","), zones[random.IntN(len(zones))])
		isOpen := func(at time.Time) bool {
			m, d := at.Hour()*60+at.Minute(), int(at.Weekday())
			if from < to {
				return from <= m && m < to && mask>>d&1 == 1
			}
			return m >= from && mask>>d&1 == 1 || m < to && mask>>((d+6)%7)&1 == 1
		}
		now := time.Date([]int{2011, 2027, 2040}[random.IntN(3)], 1, random.IntN(366), 0, 0, 0, 0, zone)
		if _, change := now.ZoneBounds(); !change.IsZero() && change.Year() != 2038 {
			now = change.Truncate(time.Minute)
		}
		reach := []int{180, 3000}[random.IntN(2)]
		now = now.Add(time.Duration(random.IntN(2*reach)-reach) * time.Minute)

		wantOpens := now
		for !isOpen(wantOpens) {
			wantOpens = wantOpens.Add(time.Minute)
		}
		wantCloses := wantOpens
		for isOpen(wantCloses) {
			wantCloses = wantCloses.Add(time.Minute)
		}
		for isOpen(wantOpens.Add(-time.Minute)) {
			wantOpens = wantOpens.Add(-time.Minute)
		}
		opens, closes := week.Next(now.Add(time.Duration(random.Int64N(int64(time.Minute)))), zone)
		// A change of the clocks can leave no time between two windows.
		for isOpen(closes) {
			_, closes = week.Next(closes, zone)
		}
		for isOpen(opens.Add(-time.Minute)) {
			opens, _ = week.Next(opens.Add(-time.Minute), zone)
		}
		if !opens.Equal(wantOpens) || !closes.Equal(wantCloses) {
			t.Fatalf("%s to %s on %v in %s, at %s:\n got %s to %s\nwant %s to %s", clock(from), clock(to), days, zone, now, opens, closes, wantOpens, wantCloses)
		}
	}
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ from, to, days, want string }{
		{"8am", "", "", `from: "8am" is not a time of day`},
		{"24:00", "06:00", "", `from: a day starts at "00:00"`},
		{"", "24:01", "", `to: "24:01" is not a time of day`},
		{"08:00", "8:00", "", "the same time"},
		{"", "00:00", "", "the same time"},
		{"", "", "mon-fry", `days: "mon-fry" is not a day`},
		{"", "", "mon,", `days: "" is not a day`},
	} {
		if _, err := hours.Parse(c.from, c.to, c.days); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestZoneRefusesWhatIsNotTheSameZoneOnEveryMachine(t *testing.T) {
	for _, name := range []string{"Local", "localtime", "posix/Europe/Paris", "Europe", "Europe/Pariss", "Europe//Paris", "../UTC", "/UTC", "UTC\n", "+02:00", strings.Repeat("A", 1<<20)} {
		if _, err := hours.Zone(name); err == nil || len(err.Error()) > 200 {
			t.Errorf("%.20q: got %.300v", name, err)
		}
	}
	for _, name := range []string{"UTC", "Etc/GMT+5", "America/Port-au-Prince", "America/Argentina/ComodRivadavia", "EST5EDT"} {
		if zone, err := hours.Zone(name); err != nil || zone.String() != name {
			t.Errorf("%s: got %v, %v", name, zone, err)
		}
	}
}

func parse(t *testing.T, from, to, days, zoneName string) (hours.Week, *time.Location) {
	t.Helper()
	week, err := hours.Parse(from, to, days)
	if err != nil {
		t.Fatal(err)
	}
	zone, err := hours.Zone(zoneName)
	if err != nil {
		t.Fatal(err)
	}
	return week, zone
}
