package hint

import (
	"regexp"
	"strings"
	"time"
)

// A convention is what one source says about an API's replies. It is applied
// to every reply, whatever the host, since many APIs copy the well-known ones.
type convention struct {
	source string
	// quotas are sets of headers that count a limit.
	quotas []family
	// signs give a reply a meaning that its status does not.
	signs []sign
	// waits are where a refusal says how long to wait.
	waits []waitPlace
	// messages are paths to the API's own words in a body.
	messages []string
}

// conventions is all that Sluice knows of particular APIs. Among signs, waits
// and messages, the first that a reply has wins.
var conventions = []convention{
	{
		source: "https://github.com/openai/openai-go/blob/main/internal/requestconfig/requestconfig.go",
		waits:  []waitPlace{{header("Retry-After-Ms"), parseMillis}},
		signs:  shouldRetry("X-Should-Retry"),
	},
	{
		source: "RFC 9110, section 10.2.3",
		waits:  []waitPlace{{header("Retry-After"), parseWait}},
	},
	{
		source: "draft-ietf-httpapi-ratelimit-headers-06", // later drafts are in structured.go
		quotas: []family{headers("RateLimit-*")},
	},
	{
		source: "https://github.com/google/go-github/blob/master/github/github.go",
		quotas: []family{headers("X-RateLimit-*").withResetAfter("X-RateLimit-Reset-After")}, // which Discord adds
	},
	{
		source: "https://github.com/octokit/plugin-throttling.js/blob/main/src/index.ts",
		signs: []sign{
			{statuses: []int{403, 429}, in: wholeBody, is: phrase("secondary rate limit"), means: Wait, defaultWait: secondaryWait},
			{graphQL: true, in: path("errors.#.message"), is: phrase("secondary rate limit"), means: Wait, defaultWait: secondaryWait},
			{graphQL: true, in: path("errors.#.type"), is: oneOf("RATE_LIMITED"), means: Wait},
		},
	},
	{
		source: "GitHub's reply, as quoted in https://github.com/yanyongyu/githubkit/issues/271",
		signs: []sign{
			{graphQL: true, in: path("errors.#.[type,code]|@flatten"), is: oneOf("RATE_LIMIT", "graphql_rate_limit"), means: Wait},
		},
	},
	{
		source: "GitHub's reply, as quoted in https://github.com/cli/cli/issues/4801",
		signs:  []sign{{in: path("errors.#.message"), is: phrase("was submitted too quickly"), means: Wait, defaultWait: secondaryWait}},
	},
	{
		source: "OpenAI's headers for a project, as its clients read them",
		quotas: []family{headers("x-ratelimit-*-project-tokens").refilling("tokens")},
	},
	{
		source:   "https://developers.openai.com/api/docs/guides/rate-limits",
		quotas:   []family{headers("x-ratelimit-*-requests").refilling(""), headers("x-ratelimit-*-tokens").refilling("tokens")},
		messages: []string{"error.message"},
	},
	{
		source: "OpenAI's reply, as quoted in https://github.com/vanna-ai/vanna-flask/issues/11",
		signs:  []sign{{statuses: []int{429}, in: wholeBody, is: phrase("request (is |was )?too large"), means: Fail}},
	},
	{
		source: "https://learn.microsoft.com/microsoft-cloud/dev/dev-proxy/concepts/openai-insufficient-quota",
		signs: []sign{
			{in: path("error.type"), is: oneOf("insufficient_quota"), means: Wait, outOfCredit: true},
			{in: path("error.code"), means: Wait, outOfCredit: true, is: oneOf("insufficient_quota", "credit_balance_exhausted",
				"organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded")},
		},
	},
	{
		source: "https://docs.aws.amazon.com/claude-platform/latest/userguide/rate-limits.html",
		quotas: []family{
			headers("anthropic-ratelimit-requests-*").refilling(""),
			headers("anthropic-ratelimit-tokens-*").refilling("tokens"),
			headers("anthropic-ratelimit-input-tokens-*").refilling("input-tokens"),
			headers("anthropic-ratelimit-output-tokens-*").refilling("output-tokens"),
		},
	},
	{
		source: "Anthropic's replies, as its clients report them",
		signs: []sign{
			{in: path("error.type"), is: oneOf("billing_error"), means: Wait, outOfCredit: true},
			{statuses: []int{400}, in: path("error.message"), is: phrase("^your credit balance is too low"), means: Wait, outOfCredit: true},
			{in: path("error.[details.error_code,code,type]"), is: oneOf("enforced_spend_limit_reached"), means: Wait, outOfCredit: true},
		},
	},
	{
		source: "Anthropic's reply, as quoted in https://github.com/anthropics/claude-code/issues/2127",
		signs: []sign{
			{in: path("error.message"), is: phrase("^you have reached your (specified )?(workspace )?API usage limits"), means: Wait, outOfCredit: true},
		},
	},
	{
		source: "Gemini's reply for a model that the plan leaves out, as quoted in https://github.com/google-gemini/gemini-cli/issues/22486",
		signs:  []sign{{statuses: []int{429}, in: path("error.message"), is: phrase(`\blimit: 0(,|\.?\s|\.?$)`), means: Wait, outOfCredit: true}},
	},
	{
		source:   "https://github.com/googlemaps/google-maps-services-python/blob/master/googlemaps/client.py",
		signs:    []sign{{in: path("status"), is: oneOf("OVER_QUERY_LIMIT"), means: Wait}},
		messages: []string{"error_message"},
	},
	{
		source: "https://developers.facebook.com/docs/graph-api/guides/error-handling, and the codes that Meta's clients list as its rate limits",
		signs: []sign{
			{from: meta, in: path("error.code"), is: oneOf("4", "17", "32", "613", "8000[0-9]", "80014", "130429", "131048", "131056"), means: Wait},
			{from: meta, in: path("error.code"), is: oneOf("190"), means: Fail, denial: Unauthorized},
		},
	},
	{
		source: "https://developers.google.com/drive/api/guides/handle-errors, and googleapiclient/http.py in Google's Python client",
		signs: []sign{{statuses: []int{403}, in: path("error.errors.#.reason"), means: Wait,
			is: oneOf("rateLimitExceeded", "userRateLimitExceeded", "sharingRateLimitExceeded", "dailyLimitExceeded")}},
	},
	{
		source: "https://pkg.go.dev/google.golang.org/genproto/googleapis: rpc/errdetails and api/error_reason",
		signs:  []sign{{in: path("error.details.#.reason"), is: oneOf("RATE_LIMIT_EXCEEDED"), means: Wait}},
		waits:  []waitPlace{{path("error.details.#.retryDelay"), parseReset}},
	},
	{
		source:   "https://developer.salesforce.com/docs/atlas.en-us.api_rest.meta/api_rest/errorcodes.htm",
		signs:    []sign{{statuses: []int{403}, in: path("[#.errorCode,errorCode].@flatten"), is: oneOf("REQUEST_LIMIT_EXCEEDED"), means: Wait}},
		messages: []string{"0.message"},
	},
	{
		source: "https://github.com/aws/aws-sdk-go-v2/tree/main/aws/retry: standard.go and middleware.go",
		signs: []sign{
			{in: header("X-Amzn-ErrorType"), is: awsErrorType, means: Wait},
			{in: path("[__type,code,Code,Error.Code]"), is: awsErrorType, means: Wait},
			{in: wholeBody, is: regexp.MustCompile("<Code>(" + awsThrottles + ")</Code>"), means: Wait},
		},
		waits:    []waitPlace{{header("X-Amz-Retry-After"), parseMillis}},
		messages: []string{"message", "Message"},
	},
	{
		source: "https://shopify.dev/docs/apps/build/apis/graphql-admin/rate-limits",
		signs: []sign{
			{graphQL: true, in: path("errors.#.extensions.code"), is: oneOf("MAX_COST_EXCEEDED"), means: Fail},
			{graphQL: true, in: path("errors.#.extensions.code"), is: oneOf("THROTTLED"), means: Wait},
			{graphQL: true, in: path("errors.#.message"), is: oneOf("Throttled"), means: Wait},
		},
		waits:    []waitPlace{{path("extensions.cost"), parseShopifyCost}},
		messages: []string{"errors.0.message"},
	},
	{
		source: "https://github.com/linear/linear/blob/master/packages/sdk/src/error.ts",
		quotas: []family{headers("X-RateLimit-Requests-*").refilling("")},
		signs:  []sign{{graphQL: true, in: path("errors.#.extensions.[code,type]|@flatten"), is: phrase("^rate_?limited$"), means: Wait}},
	},
	{
		source:   "https://core.telegram.org/bots/api#responseparameters",
		waits:    []waitPlace{{path("parameters.retry_after"), parseWait}},
		messages: []string{"description"},
	},
	{
		source: "https://discord.com/developers/docs/topics/rate-limits", // discord.go has its older versions
		waits:  []waitPlace{{path("retry_after"), parseWait}},
	},
	{
		source: "https://developer.okta.com/docs/reference/rl-best-practices/",
		quotas: []family{headers("X-Rate-Limit-*")},
	},
	{
		source: "https://developers.hubspot.com/docs/api/usage-details",
		quotas: []family{
			{remaining: "X-Hubspot-Ratelimit-Remaining", size: "X-Hubspot-Ratelimit-Max", windowMillis: "X-Hubspot-Ratelimit-Interval-Milliseconds"},
			{remaining: "X-Hubspot-Ratelimit-Daily-Remaining", size: "X-Hubspot-Ratelimit-Daily"},
		},
	},
	{
		source: "https://developers.hubspot.com/docs/api-reference/error-handling",
		signs:  []sign{{statuses: []int{423}, in: path("correlationId"), is: phrase("."), means: Wait, defaultWait: 2 * time.Second}},
	},
	{
		// At a payment API a 402 is the answer to one payment, which must not be tried again.
		source: "Stripe's table of statuses, which other payment APIs follow",
		signs: []sign{
			{statuses: []int{402}, in: header("Stripe-Version"), is: phrase("."), means: Fail},
			{statuses: []int{402}, in: wholeBody, is: phrase("declin|card_error"), means: Fail},
		},
	},
	{
		// Another request holds the object that this one is about.
		source: "https://docs.stripe.com/rate-limits#object-lock-timeouts",
		signs:  []sign{{statuses: []int{429}, in: path("error.code"), is: phrase("^lock_timeout$"), means: Wait, alone: true}},
	},
	{
		source: "https://github.com/stripe/stripe-go/blob/master/stripe.go",
		signs:  shouldRetry("Stripe-Should-Retry"),
	},
	{
		source:   "RFC 9457, section 3.1, and RFC 6749, section 5.2",
		messages: []string{"detail", "title", "error_description", "error"},
	},
}

// What is known of errors inside a success. See https://openrouter.ai/docs/errors, Anthropic's page on
// streaming, and the sources above for GraphQL and Google Maps.
var (
	// throttlesInSuccess are parts of the addresses at which a Go handler's successes are read for a throttle.
	throttlesInSuccess = []string{"graphql", "gql", "/maps/api/"}
	// errorDetails are fields that come with an error, and are no answer.
	errorDetails = []string{"code", "message", "error_description", "extensions", "request_id", "requestId", "user_id"}
	// errorStatuses are the values of "status" by which Google Maps reports an error.
	errorStatuses = []string{"OVER_QUERY_LIMIT", "REQUEST_DENIED"}
	// errorCodes are the paths at which an error may have an HTTP status, or a name from statusOfName.
	errorCodes = []string{
		"error.code", "error.status", "error.type", "error", "code", "status",
		"errors.0.code", "errors.0.status", "errors.0.extensions.code", "errors.0.extensions.status",
	}
	statusOfName = map[string]int{
		"authentication_error": 401, "rate_limit_error": 429, "rate_limit_exceeded": 429,
		"api_error": 500, "server_error": 500, "overloaded_error": 529,
		"invalid_auth": 401, "not_authed": 401, "token_expired": 401, "token_revoked": 401, "account_inactive": 401, // Slack's
	}
	// noErrorCodes are what an "error" or its code may say in a good reply.
	noErrorCodes = []string{"0", "200", "ok", "success", "none", "false"}
	// openingEvents begin an LLM's stream, and carry none of its answer.
	openingEvents = []string{"ping", "message_start", "response.created", "response.in_progress"}
)

var meta = regexp.MustCompile(`"(fbtrace_id|OAuthException)"`)

// secondaryWait is the least that GitHub asks for when it names no time.
const secondaryWait = time.Minute

const awsThrottles = "Throttling|ThrottlingException|ThrottledException|RequestThrottledException|TooManyRequestsException|" +
	"ProvisionedThroughputExceededException|TransactionInProgressException|RequestLimitExceeded|BandwidthLimitExceeded|" +
	"LimitExceededException|RequestThrottled|SlowDown|PriorRequestNotComplete|EC2ThrottledException"

// awsErrorType allows for a namespace before the code, and a URL after it.
var awsErrorType = regexp.MustCompile("(^|#)(" + awsThrottles + ")(:|$)")

func shouldRetry(name string) []sign {
	return []sign{
		{in: header(name), is: oneOf("true"), means: Retry, yieldsToPushback: true},
		{in: header(name), is: oneOf("false"), means: Fail, yieldsToPushback: true},
	}
}

func oneOf(codes ...string) *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.Join(codes, "|") + ")$")
}

func phrase(pattern string) *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) }
