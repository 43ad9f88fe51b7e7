package hint

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/duration"
)

// Action is what a reply means for its call.
type Action string

// The actions. Package throttle describes them.
const (
	Done  Action = "done"
	Retry Action = "retry"
	Fail  Action = "fail"
	Wait  Action = "wait"
)

// Rule is a user's reading of some replies. It has the fields of throttle.Reply, which describes them.
type Rule struct {
	Status           int
	Field, Header    string
	Equals, Contains string
	Then             Action
	For              string
	Limit            string
}

// meantAsDuration tells "30" and "2 min" from a path such as "0.retry_in".
var meantAsDuration = regexp.MustCompile(`^[-+]?[0-9]+(\.[0-9]+)?( *[a-zA-Zµ][^.]*)?$`)

// Check gives the first thing that is wrong with the rule, and the config file's name for the field that holds it.
func (r Rule) Check() (field string, err error) {
	switch {
	case r.Status != 0 && (r.Status < 100 || r.Status > 599):
		return "status", fmt.Errorf("%d is not from 100 to 599", r.Status)
	case r.Field != "" && r.Header != "":
		return "header", errors.New("a rule looks at a field or a header, not both")
	case r.Header != "" && !httpguts.ValidHeaderFieldName(r.Header):
		return "header", fmt.Errorf("%q is not a header's name", r.Header)
	case r.Equals != "" && r.Contains != "":
		return "contains", errors.New("a rule has equals or contains, not both")
	case r.Field+r.Header == "" && r.Equals != "":
		return "equals", errors.New("it needs a field or a header to look at")
	case r.Field+r.Header == "" && r.Contains != "":
		return "contains", errors.New("it needs a field or a header to look at")
	case r.Field+r.Header == "" && r.Status == 0:
		return "status", errors.New("a rule needs a status, a field or a header to match")
	case !slices.Contains([]Action{Done, Retry, Fail, Wait}, r.Then):
		return "then", fmt.Errorf("%q is not %s, %s, %s or %s", r.Then, Done, Retry, Fail, Wait)
	case r.For != "" && r.Then != Wait && r.Then != Retry:
		return "for", fmt.Errorf("only %s and %s have one", Wait, Retry)
	case r.Limit != "" && r.Then != Wait:
		return "limit", fmt.Errorf("only %s has one", Wait)
	}
	if d, err := duration.Parse(r.For); d <= 0 && (err == nil || meantAsDuration.MatchString(r.For)) {
		return "for", fmt.Errorf("%q is not a duration above zero, such as 30s, nor a path into the body", r.For)
	}
	return "", nil
}

func firstMatch(rules []Rule, body *body) (Rule, bool) {
	for _, r := range rules {
		if r.matches(body.resp, body) {
			return r, true
		}
	}
	return Rule{}, false
}

func (r Rule) matches(resp *http.Response, body *body) bool {
	switch {
	case r.Status != 0 && r.Status != resp.StatusCode:
		return false
	case r.Header != "":
		return slices.ContainsFunc(resp.Header.Values(r.Header), r.accepts)
	case r.Field == "":
		return true
	}
	value := body.field(r.Field)
	if value.Type == gjson.Null {
		return value.Exists() && r.Equals == "null"
	}
	return r.accepts(value.String())
}

func (r Rule) accepts(value string) bool {
	return (r.Equals == "" || value == r.Equals) && strings.Contains(value, r.Contains)
}

// describe says what the rule found in a success. It is empty for a rule that compares no field.
func (r Rule) describe(body *body) string {
	switch {
	case r.Field == "" || body.resp.StatusCode >= http.StatusBadRequest:
	case r.Equals != "":
		return fmt.Sprintf("%s is %q", r.Field, r.Equals)
	case r.Contains != "":
		return fmt.Sprintf("%s contains %q", r.Field, r.Contains)
	}
	return ""
}

// wait is zero if the rule names none, or the body does not hold it.
func (r Rule) wait(body *body, now time.Time) time.Duration {
	if d, err := duration.Parse(r.For); err == nil || r.For == "" {
		return bounded(d)
	}
	return parseReset(body.field(r.For).String(), now)
}
