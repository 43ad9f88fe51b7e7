package cronspec

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The places of AWS's fields.
const dayOfMonth, dayOfWeek, year = 2, 4, 5

// awsWeekday matches a weekday's number, or a step, which is not one.
var awsWeekday = regexp.MustCompile(`/?\d+`)

// checkNotAWS refuses an expression that was written for AWS, since it would run at other times here.
//
// AWS has six fields, from minute to year, and one of its two day fields is
// always "?". Six fields here begin with seconds, so that "?" would stand for
// the hour or the month, where nobody writes it.
func checkNotAWS(words []string) error {
	if len(words) != 6 || words[dayOfMonth] != "?" && words[dayOfWeek] != "?" {
		return nil
	}
	cure := "five fields, with no year and with Sunday as 0"
	if translated, ok := fromAWS(slices.Clone(words)); ok {
		cure = strconv.Quote(translated)
	}
	return errors.New("this is AWS's form, and six fields begin with seconds here; write " + cure)
}

// fromAWS gives the five fields that mean here what the six mean in AWS, if there are such.
func fromAWS(words []string) (string, bool) {
	words[dayOfWeek] = awsWeekday.ReplaceAllStringFunc(words[dayOfWeek], func(number string) string {
		if n, err := strconv.Atoi(number); err == nil {
			return strconv.Itoa(n - 1) // AWS's Sunday is 1
		}
		return number
	})
	for _, i := range []int{dayOfMonth, dayOfWeek} {
		words[i] = strings.ReplaceAll(words[i], "?", "*")
	}
	translated := strings.Join(words[:year], " ")
	_, err := Parse(translated, "")
	return translated, err == nil && words[year] == "*"
}
