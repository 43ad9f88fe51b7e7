package hint

import (
	"net/http"
	"slices"

	"github.com/dunglas/httpsfv"
)

// maxPolicies bounds the quotas taken from one RateLimit field.
const maxPolicies = 16

// readStructured reads the IETF's RateLimit field: a list of policies since
// draft 08, and a dictionary in draft 07. Later drafts rename a policy's "r" and "t"
// to "a" and "w"; see https://github.com/ietf-wg-httpapi/ratelimit-headers/pull/164.
func readStructured(header http.Header) []Quota {
	lines := fieldLines(header, "Ratelimit")
	if len(lines) == 0 {
		return nil
	}
	if list, err := httpsfv.UnmarshalList(lines); err == nil {
		return readPolicies(list, header)
	}
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil {
		return nil
	}
	member := func(name string) (int64, bool) {
		m, _ := dictionary.Get(name)
		item, _ := m.(httpsfv.Item)
		n, ok := item.Value.(int64)
		return max(n, 0), ok && n >= 0
	}
	remaining, ok := member("remaining")
	if !ok {
		return nil
	}
	size, _ := member("limit")
	reset, _ := member("reset")
	return []Quota{{Remaining: remaining, Size: size, Reset: seconds(float64(reset))}}
}

func readPolicies(list httpsfv.List, header http.Header) []Quota {
	// RateLimit-Policy only adds detail, so a malformed one is as good as none.
	policies, _ := httpsfv.UnmarshalList(fieldLines(header, "Ratelimit-Policy"))
	var quotas []Quota
	for _, member := range list[:min(len(list), maxPolicies)] {
		item, ok := member.(httpsfv.Item)
		if !ok {
			continue
		}
		remaining, ok := parameter(item.Params, "r", "a")
		policy := findPolicy(policies, nameOf(item))
		unit, known := unitOf(policy)
		if !ok || !known {
			continue
		}
		size, _ := parameter(policy, "q")
		reset, _ := parameter(item.Params, "t", "w")
		quotas = append(quotas, Quota{Unit: unit, Remaining: remaining, Size: size, Reset: seconds(float64(reset))})
	}
	return quotas
}

func findPolicy(policies httpsfv.List, name string) *httpsfv.Params {
	for _, member := range policies {
		if item, ok := member.(httpsfv.Item); ok && nameOf(item) == name {
			return item.Params
		}
	}
	return httpsfv.NewParams()
}

func nameOf(item httpsfv.Item) string {
	if token, ok := item.Value.(httpsfv.Token); ok {
		return string(token)
	}
	name, _ := item.Value.(string)
	return name
}

// unitOf does not know units that no limit counts, such as content-bytes.
func unitOf(policy *httpsfv.Params) (unit string, known bool) {
	value, told := policy.Get("qu")
	unit, _ = value.(string)
	if !told || unit == "requests" {
		return "", true
	}
	return unit, slices.Contains(tokenUnits, unit)
}

// parameter reads the first of the names that is there.
func parameter(params *httpsfv.Params, names ...string) (int64, bool) {
	for _, name := range names {
		if value, found := params.Get(name); found {
			n, ok := value.(int64)
			return max(n, 0), ok && n >= 0
		}
	}
	return 0, false
}
