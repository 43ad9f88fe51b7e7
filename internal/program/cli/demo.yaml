concurrency: 10
log: {level: warn}
limits:
  provider: {rate: 50/s, margin: 100ms}
  tenant:
    rate: 20/s
    overrides:
      acme: {rate: 30/s}
tasks:
  mail:send:
    url: http://localhost:0/send # in memory; no server can have this port
    retries: 0
    limits:
      - {name: tenant, key: tenant}
      - {name: provider, pushback: true}
schedules:
  digest: {cron: "@every 20s", task: mail:send, payload: {tenant: digest}}
