# Payload: {"channel": "C0123456789", "text": "The deploy is done"}
limits:
  slack-channel: {rate: 1/s, margin: 50ms}
  slack-workspace: {rate: 200/min}
tasks:
  message:post:
    url: https://slack.com/api/chat.postMessage
    headers:
      Authorization: Bearer ${SLACK_TOKEN}
      Content-Type: application/json; charset=utf-8
    limits:
      - {name: slack-channel, key: channel}
      - {name: slack-workspace, pushback: true}
    replies:
      - {status: 200, field: error, equals: ratelimited, then: wait}
      - {status: 200, field: error, equals: rate_limited, then: wait}
      - {status: 200, field: error, equals: internal_error, then: retry}
      - {status: 200, field: error, equals: service_unavailable, then: retry}
      - {status: 200, field: error, equals: fatal_error, then: retry}
      - {status: 200, field: error, equals: request_timeout, then: retry}
