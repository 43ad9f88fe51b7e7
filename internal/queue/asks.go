package queue

import (
	"net/url"
	"strconv"
	"strings"
)

// An Ask is what a task asks of one limit. Redis keeps one for each limit of a lane, with the mean
// cost of the lane's tasks and the tier of the newest, so that a forecast need not read any task.
type Ask struct {
	Limit string
	Cost  float64
	Tier  string
}

// Asks is a list of [Ask] as Redis keeps it: "<limit>=<cost>:<tier> " for each. See noteAsks in lua/lane.lua.
type Asks string

// With adds one to the list.
func (list Asks) With(a Ask) Asks {
	return list + Asks(url.QueryEscape(a.Limit)+"="+strconv.FormatFloat(a.Cost, 'f', -1, 64)+":"+url.QueryEscape(a.Tier)+" ")
}

// Of finds the one for a limit.
func (list Asks) Of(limit string) (a Ask, found bool) {
	for entry := range strings.FieldsSeq(string(list)) {
		if rest, found := strings.CutPrefix(entry, url.QueryEscape(limit)+"="); found {
			cost, tier, _ := strings.Cut(rest, ":")
			a.Limit = limit
			a.Cost, _ = strconv.ParseFloat(cost, 64) // With or noteAsks wrote them
			a.Tier, _ = url.QueryUnescape(tier)
			return a, true
		}
	}
	return Ask{}, false
}
