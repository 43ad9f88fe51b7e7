# Payload: {"tokens": 1200, "request": {"model": "my-model", "max_completion_tokens": 1200, "messages": [{"role": "user", "content": "Hello"}]}}
# Set "tokens" to the larger of the request's maximum and your estimate of its prompt.
# The rates are placeholders. Yours depend on the model and your tier: https://developers.openai.com/api/docs/guides/rate-limits.
concurrency: 50
limits:
  llm-requests:   # spread over the minute
    rate: 500/min
    window: bucket
    burst: 8
  # If the API limits input and output separately, declare two limits, with the units input-tokens and output-tokens.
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
      # OpenAI counts the request's maximum however short the reply is, so keep that close to what you need.
      # For an API that counts only the tokens used, add settle: usage.total_tokens.
      - {name: llm-tokens, key: request.model, cost: tokens}
    # Fail an answer that was cut off. These rules read a whole reply, so leave "stream" off.
    replies:
      - {field: choices.#.finish_reason, contains: length, then: fail}
      - {field: choices.#.finish_reason, contains: content_filter, then: fail}
