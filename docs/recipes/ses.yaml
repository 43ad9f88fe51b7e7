# Payload: {"FromEmailAddress": "news@example.com", "Destination": {"ToAddresses": ["a@example.com"], "CcAddresses": ["b@example.com"]}, "Content": {"Simple": {"Subject": {"Data": "Hello"}, "Body": {"Text": {"Data": "Hello"}}}}}
limits:
  ses-messages: {rate: 1/s, margin: 50ms}
  ses-recipients: {rate: [50/50s, 200/24h]}
tasks:
  mail:send:
    url: ${SES_SIGNING_PROXY}/v2/email/outbound-emails
    limits:
      - ses-messages
      - {name: ses-recipients, cost: "Destination.@values|@flatten|#"}
