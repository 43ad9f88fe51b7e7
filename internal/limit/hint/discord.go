package hint

import (
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// discordInSeconds matches the paths of the versions of Discord's API whose Retry-After is in seconds.
// See https://github.com/discord/discord-api-docs/issues/2360.
var discordInSeconds = regexp.MustCompile(`^/api/v([89]|[1-9][0-9])/`)

// discordWait reads a Retry-After in milliseconds, which shows in its being about a thousand times
// X-RateLimit-Reset-After. It is zero for any other. With room left, the two are about different limits,
// and only a webhook's address tells the unit; see https://github.com/discord/discord-api-docs/issues/1454.
func discordWait(resp *http.Response) time.Duration {
	var path string
	if req := resp.Request; req != nil && req.URL != nil {
		path = req.URL.Path
	}
	millis, _ := parseDecimal(field(resp.Header, "Retry-After"))
	reset, _ := parseDecimal(field(resp.Header, "X-Ratelimit-Reset-After"))
	remaining, _ := parseCount(field(resp.Header, "X-Ratelimit-Remaining"))
	// The reset is rounded up to a whole second.
	sameLimit := remaining == 0 && math.Abs(millis/1000-reset) <= 1
	if discordInSeconds.MatchString(path) || reset == 0 || millis < 100*reset || !sameLimit && !strings.HasPrefix(path, "/api/webhooks/") {
		return 0
	}
	return seconds(max(reset, millis/1000))
}
