# Payload: {"channel": "C0123456789", "text": "The deploy is done"}
# The limits are from https://docs.slack.dev/apis/web-api/rate-limits.
limits:
  slack-channel: {rate: 1/s, margin: 50ms}
  slack-workspace: {rate: 200/min}   # a guess: Slack gives no figure
tasks:
  message:post:
    url: https://slack.com/api/chat.postMessage
    headers:
      Authorization: Bearer ${SLACK_TOKEN}
      Content-Type: application/json; charset=utf-8
    limits:
      - {name: slack-channel, key: channel}
      - {name: slack-workspace, pushback: true}   # Retry-After applies to every channel
    # Slack reports most errors as a 200. Part of a call may have succeeded before an internal_error or a fatal_error,
    # so remove those two rules if a message that is posted twice is worse than one that fails.
    replies:
      - {status: 200, field: error, equals: ratelimited, then: wait}
      - {status: 200, field: error, equals: rate_limited, then: wait}
      - {status: 200, field: error, equals: internal_error, then: retry}
      - {status: 200, field: error, equals: service_unavailable, then: retry}
      - {status: 200, field: error, equals: fatal_error, then: retry}
      - {status: 200, field: error, equals: request_timeout, then: retry}
