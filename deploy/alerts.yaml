# Prometheus alert rules for one fleet of Sluice workers.
groups:
  - name: sluice
    rules:
      - alert: SluiceNoWorkers
        expr: absent(sluice_clock_age_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker reports metrics
          description: Either no task runs or Prometheus cannot scrape the workers. The other alerts are blind meanwhile.

      - alert: SluiceCannotReachRedis
        expr: sluice_clock_age_seconds > 10 or rate(sluice_redis_errors_total[2m]) > 0
        for: 3m # longer than the range, so that one failed call does not fire it
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis"
          description: It holds limited tasks until Redis answers. Its log gives the error.

      - alert: SluiceStalled
        expr: |
          max by (sluice_limit) (sluice_parked) > 0
          and sum by (sluice_limit) (rate(sluice_admitted_total[5m])) == 0
        for: 15m # lengthen this for an hourly or daily quota
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tasks wait for limit {{ $labels.sluice_limit }}, and none starts"
          description: "`worker status` says what holds them: a pause, an open breaker or a spent quota."

      - alert: SluiceFallingBehind
        expr: max by (sluice_limit, sluice_queue) (deriv(sluice_parked[30m])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The backlog of limit {{ $labels.sluice_limit }} in queue {{ $labels.sluice_queue }} keeps growing
          description: Tasks arrive faster than they start. More workers help only if all slots are busy.

      - alert: SluiceBreakerOpen
        expr: max by (sluice_limit) (sluice_breaker_open{sluice_scope="limit"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API behind limit {{ $labels.sluice_limit }} is down, out of credit, or refusing the credentials or every call
          description: Its tasks wait and use no retries. `worker status` shows the API's last reply.

      - alert: SluiceKeyBreakerOpen
        expr: max by (sluice_limit, sluice_key) (sluice_breaker_open{sluice_scope="key"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          # Metrics name keys only with key_labels.
          summary: >-
            Calls keep failing for {{ with $labels.sluice_key }}key {{ . }}{{ else }}{{ $value }} of the keys{{ end }}
            of limit {{ $labels.sluice_limit }}
          description: Other keys are not held. `worker status` names the key and shows the API's last reply.

      - alert: SluiceTypeBreakerOpen
        expr: max by (sluice_limit, sluice_task_type) (sluice_breaker_open{sluice_scope="type"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls keep failing for task type {{ $labels.sluice_task_type }} of limit {{ $labels.sluice_limit }}
          description: Other types are not held. Check this type's URL. `worker status` shows the API's last reply.

      - alert: SluiceTasksFailing
        # A counter may be above 0 when it is first scraped, and increase() sees no rise in that.
        expr: |
          sum by (sluice_queue, sluice_task_type) (
            increase(sluice_task_outcomes_total{sluice_outcome="failed"}[15m]) > 0
            or sluice_task_outcomes_total{sluice_outcome="failed"} > 0 unless sluice_task_outcomes_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: Tasks of type {{ $labels.sluice_task_type }} in queue {{ $labels.sluice_queue }} have failed for good
          description: "`worker tasks list --state failed` shows why, and `worker tasks retry` runs them again."

      - alert: SluiceTasksExpiring
        expr: |
          sum by (sluice_queue, sluice_task_type) (
            increase(sluice_task_outcomes_total{sluice_outcome="expired"}[15m]) > 0
            or sluice_task_outcomes_total{sluice_outcome="expired"} > 0 unless sluice_task_outcomes_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: Tasks of type {{ $labels.sluice_task_type }} in queue {{ $labels.sluice_queue }} did not start in time
          description: "`worker status` says what holds the type, and `worker tasks retry --state expired` runs them again."

      - alert: SluiceAPIErrors
        expr: |
          sum by (sluice_limit) (rate(sluice_api_replies_total{sluice_status_class=~"5xx|none"}[5m]))
          / sum by (sluice_limit) (rate(sluice_api_replies_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls under limit {{ $labels.sluice_limit }} get a 5xx or no reply"
          description: Each costs its task a retry, unless a breaker opens. `worker status` says if only some keys or types fail.

      - alert: SluicePushedBack
        expr: sum by (sluice_limit) (increase(sluice_pauses_total{sluice_cause="pushback"}[15m])) > 10
        labels: {severity: info}
        annotations:
          summary: The API behind limit {{ $labels.sluice_limit }} keeps refusing calls
          description: It allows less than the declared rate. `worker status` shows the learnt rate.

      - alert: SluiceScheduleFailed
        expr: |
          sum by (sluice_schedule) (
            increase(sluice_schedule_runs_total{sluice_outcome="failed"}[15m]) > 0
            or sluice_schedule_runs_total{sluice_outcome="failed"} > 0 unless sluice_schedule_runs_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: A run of schedule {{ $labels.sluice_schedule }} could not be enqueued
          description: The worker's log gives the error.

      - alert: SluiceClockDrift
        expr: abs(sluice_clock_offset_seconds) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} is more than 10 s off
          description: Limits still hold, but asynq needs wall clocks that agree within about 30 s.
