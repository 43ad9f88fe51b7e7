package cronspec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cronspec"
)

func TestSevenIsSundayWhereverAWeekdayStands(t *testing.T) {
	for field, want := range map[string]string{
		"7": "0", "07": "0", "1,7": "01", "5-7": "056", "0-7": "0123456", "7-7": "0", "7-2": "012",
		"1-7/2": "0135", "2-7/2": "246", "7/3": "036", "fri-7": "056", "SAT-SUN": "06",
		"0-0": "0", "1/2": "135", "*/7": "0", "1-5/7": "1",
	} {
		for _, rest := range []string{"0 9 * * ", "0 0 9 * * "} {
			spec, got := parse(t, rest+field, ""), ""
			sunday := instant(t, "2027-01-03T00:00:00Z")
			for tick := spec.Next(sunday); tick.Before(sunday.AddDate(0, 0, 7)); tick = spec.Next(tick) {
				got += fmt.Sprint(int(tick.Weekday()))
			}
			if got != want {
				t.Errorf("%q runs on days %s, want %s", rest+field, got, want)
			}
		}
	}
	for _, field := range []string{"8", "1-8", "1-7/0", "1-7/x", "x-7", "7-"} {
		if _, err := cronspec.Parse("0 9 * * "+field, ""); err == nil {
			t.Errorf("%q was accepted", field)
		}
	}
}

func TestEveryTakesDays(t *testing.T) {
	got := parse(t, "@every 2d", "").Next(instant(t, "1970-01-01T08:00:00Z"))
	if want := instant(t, "1970-01-03T00:00:00Z"); !got.Equal(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAWSExpressionsAreRefusedWithWhatToWrite(t *testing.T) {
	for expr, want := range map[string]string{
		"0/5 * * * ? *":      `write "0/5 * * * *"`,
		"0 12 * * ? *":       `write "0 12 * * *"`,
		"0 8 ? * 2-6/2,1 *":  `write "0 8 * * 1-5/2,0"`,
		"0 18 ? * MON-FRI *": `write "0 18 * * MON-FRI"`,
		"TZ=UTC 0 8 1 * ? *": `write "0 8 1 * *"`,
		"0 12 * * ? 2030":    "write five fields",
		"0 12 L * ? *":       "write five fields",
	} {
		if _, err := cronspec.Parse(expr, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", expr, err, want)
		}
	}
}

func TestAQuestionMarkForADayAfterSecondsIsAccepted(t *testing.T) {
	for _, expr := range []string{"0 0 12 * * ?", "0 0 12 ? * MON"} {
		if got, want := parse(t, expr, "").Next(instant(t, "2027-01-04T00:00:00Z")), instant(t, "2027-01-04T12:00:00Z"); !got.Equal(want) {
			t.Errorf("%q: got %v, want %v", expr, got, want)
		}
	}
}
