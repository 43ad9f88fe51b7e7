# Payload: {"FromEmailAddress": "news@example.com", "Destination": {"ToAddresses": ["a@example.com"], "CcAddresses": ["b@example.com"]}, "Content": {"Simple": {"Subject": {"Data": "Hello"}, "Body": {"Text": {"Data": "Hello"}}}}}
# These are the sandbox's limits, from https://docs.aws.amazon.com/ses/latest/dg/quotas.html.
# `aws ses get-send-quota` prints yours. At 14 a second, write 14/s and 56/4s.
limits:
  ses-messages: {rate: 1/s, margin: 50ms}
  # SES counts recipients. A message may have 50, so each count must be at least 50.
  ses-recipients: {rate: [50/50s, 200/24h]}
tasks:
  mail:send:
    # Sluice does not sign requests for AWS. Use a proxy that does, or call the AWS SDK from a Go handler.
    url: ${SES_SIGNING_PROXY}/v2/email/outbound-emails
    limits:
      - ses-messages
      - {name: ses-recipients, cost: "Destination.@values|@flatten|#"}
