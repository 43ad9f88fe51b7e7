# A config to start from. Replace the limit and the task with your own.
redis: ${REDIS_URL}
token: ${SLUICE_TOKEN} # guards the dashboard
log: {format: json}
limits:
  mail: {rate: 10/s, margin: 50ms}
tasks:
  mail:send:
    url: https://api.example.com/send
    headers: {Authorization: "Bearer ${MAIL_TOKEN}"}
    limits: mail
