# Payload: {"form": "payment_intent=pi_123&amount=500"}
# The limits are from https://docs.stripe.com/rate-limits.
limits:
  # The whole account's limit, which is 25/s in a sandbox. Lower it to leave room for your checkout.
  stripe: {rate: 100/s, margin: 50ms}
  stripe-refunds: {rate: 25/s, margin: 50ms}   # each endpoint's limit, unless it states another
tasks:
  refund:create:
    url: https://api.stripe.com/v1/refunds
    headers:
      Authorization: Bearer ${STRIPE_KEY}
      Content-Type: application/x-www-form-urlencoded
      Idempotency-Key: "{{task.id}}"
    body: form
    limits: [stripe, stripe-refunds]
