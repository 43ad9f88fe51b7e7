# Payload: {"tokens": 1200, "request": {"model": "my-model", "max_completion_tokens": 1200, "messages": [{"role": "user", "content": "Hello"}]}}
concurrency: 50
limits:
  llm-requests:
    rate: 500/min
    window: bucket
    burst: 8
  llm-tokens:
    rate: 200000/min
    unit: tokens
tasks:
  chat:
    url: https://api.openai.com/v1/chat/completions
    headers: {Authorization: "Bearer ${OPENAI_API_KEY}"}
    body: request
    limits:
      - {name: llm-requests, key: request.model}
      - {name: llm-tokens, key: request.model, cost: tokens}
    replies:
      - {field: choices.#.finish_reason, contains: length, then: fail}
      - {field: choices.#.finish_reason, contains: content_filter, then: fail}
