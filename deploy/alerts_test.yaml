# promtool test rules alerts_test.yaml
# Each case has series that must fire and series that must not, and compares all that fires.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: the last worker goes away
    interval: 1m
    input_series:
      - {series: 'sluice_clock_age_seconds{instance="a"}', values: 1x2 stale}
      - {series: 'sluice_clock_age_seconds{instance="b"}', values: 1x10 stale}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SluiceNoWorkers"}', value: 1}

  - name: Redis is away or failing, for more than a moment
    interval: 30s
    input_series:
      - {series: 'sluice_clock_age_seconds{instance="away"}', values: 0+30x20}
      - {series: 'sluice_clock_age_seconds{instance="well"}', values: 1x20}
      - {series: 'sluice_redis_errors_total{instance="failing"}', values: 0+5x20}
      - {series: 'sluice_redis_errors_total{instance="once"}', values: 0x3 1x16}
    promql_expr_test:
      - expr: count by (alertname, instance) (max_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SluiceCannotReachRedis", instance="away"}', value: 1}
          - {labels: '{alertname="SluiceCannotReachRedis", instance="failing"}', value: 1}

  - name: tasks wait and no worker starts one
    interval: 1m
    input_series:
      - &up {series: 'sluice_clock_age_seconds{instance="a"}', values: 1x180}
      - {series: 'sluice_parked{instance="a", sluice_limit="stuck"}', values: 40x30}
      - {series: 'sluice_parked{instance="b", sluice_limit="stuck"}', values: 40x30}
      - {series: 'sluice_admitted_total{instance="a", sluice_limit="stuck"}', values: 7x30}
      - {series: 'sluice_parked{instance="a", sluice_limit="slow"}', values: 40x30}
      - {series: 'sluice_admitted_total{instance="a", sluice_limit="slow"}', values: 7x30}
      - {series: 'sluice_admitted_total{instance="b", sluice_limit="slow"}', values: 0+1x30}
      - {series: 'sluice_parked{instance="a", sluice_limit="idle"}', values: 0x30}
      - {series: 'sluice_admitted_total{instance="a", sluice_limit="idle"}', values: 7x30}
    alert_rule_test:
      - alertname: SluiceStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, sluice_limit: stuck}
            exp_annotations:
              summary: 40 tasks wait for limit stuck, and none starts
              description: "`worker status` says what holds them: a pause, an open breaker or a spent quota."

  - name: a backlog grows for hours, unlike a batch that drains
    interval: 1m
    input_series:
      - *up
      - {series: 'sluice_parked{sluice_limit="growing", sluice_queue="q"}', values: 0+10x180}
      - {series: 'sluice_parked{sluice_limit="batch", sluice_queue="q"}', values: 0 9000-10x179}
    promql_expr_test:
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="SluiceFallingBehind", sluice_limit="growing", sluice_queue="q"}', value: 1}

  - name: an API is down, failing or refusing
    interval: 1m
    input_series:
      - *up
      - {series: 'sluice_breaker_open{sluice_limit="down", sluice_scope="limit"}', values: 1x20}
      - {series: 'sluice_breaker_open{sluice_limit="blip", sluice_scope="limit"}', values: 0x12 1x7}
      - {series: 'sluice_api_replies_total{sluice_limit="failing", sluice_status_class="2xx"}', values: 0+84x20}
      - {series: 'sluice_api_replies_total{sluice_limit="failing", sluice_status_class="5xx"}', values: 0+8x20}
      - {series: 'sluice_api_replies_total{sluice_limit="failing", sluice_status_class="none"}', values: 0+8x20}
      - {series: 'sluice_api_replies_total{sluice_limit="refusing", sluice_status_class="429"}', values: 0+95x20}
      - {series: 'sluice_api_replies_total{sluice_limit="refusing", sluice_status_class="5xx"}', values: 0+5x20}
      - {series: 'sluice_pauses_total{sluice_limit="refusing", sluice_cause="pushback"}', values: 0+2x20}
      - {series: 'sluice_pauses_total{sluice_limit="paused", sluice_cause="operator"}', values: 0+2x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SluiceBreakerOpen", sluice_limit="down"}', value: 1}
          - {labels: '{alertname="SluiceAPIErrors", sluice_limit="failing"}', value: 1}
          - {labels: '{alertname="SluicePushedBack", sluice_limit="refusing"}', value: 1}

  - name: a tenant's or a type's calls fail, and the API is not called down
    interval: 1m
    input_series:
      - {series: 'sluice_breaker_open{sluice_limit="named", sluice_scope="limit"}', values: 0x10}
      - {series: 'sluice_breaker_open{sluice_limit="named", sluice_scope="key", sluice_key="acme"}', values: 1x10}
      - {series: 'sluice_breaker_open{sluice_limit="unnamed", sluice_scope="key"}', values: 2x10}
      - {series: 'sluice_breaker_open{sluice_limit="well", sluice_scope="key"}', values: 0x10}
      - {series: 'sluice_breaker_open{sluice_limit="well", sluice_scope="type", sluice_task_type="sync"}', values: 1x10}
    alert_rule_test:
      - alertname: SluiceBreakerOpen
        eval_time: 6m
      - alertname: SluiceTypeBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, sluice_limit: well, sluice_task_type: sync}
            exp_annotations:
              summary: Calls keep failing for task type sync of limit well
              description: Other types are not held. Check this type's URL. `worker status` shows the API's last reply.
      - alertname: SluiceKeyBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, sluice_limit: named, sluice_key: acme}
            exp_annotations:
              summary: Calls keep failing for key acme of limit named
              description: &othersGoOn Other keys are not held. `worker status` names the key and shows the API's last reply.
          - exp_labels: {severity: warning, sluice_limit: unnamed}
            exp_annotations:
              summary: Calls keep failing for 2 of the keys of limit unnamed
              description: *othersGoOn

  - name: one failure is enough, also the first, and its alert ends
    interval: 1m
    input_series:
      - *up
      - {series: 'sluice_task_outcomes_total{sluice_queue="q", sluice_task_type="lost", sluice_outcome="failed"}', values: 0x29 1x30}
      - {series: 'sluice_task_outcomes_total{sluice_queue="q", sluice_task_type="first", sluice_outcome="failed"}', values: _x30 1x30}
      - {series: 'sluice_task_outcomes_total{sluice_queue="q", sluice_task_type="fine", sluice_outcome="failed"}', values: _x30 0x30}
      - {series: 'sluice_task_outcomes_total{sluice_queue="q", sluice_task_type="fine", sluice_outcome="retry"}', values: _x30 1+1x30}
      - {series: 'sluice_task_outcomes_total{sluice_queue="q", sluice_task_type="late", sluice_outcome="expired"}', values: 0x29 1x30}
      - {series: 'sluice_schedule_runs_total{sluice_schedule="first", sluice_outcome="failed"}', values: _x30 1x30}
      - {series: 'sluice_schedule_runs_total{sluice_schedule="again", sluice_outcome="failed"}', values: 1x29 2x30}
      - {series: 'sluice_schedule_runs_total{sluice_schedule="mended", sluice_outcome="failed"}', values: 1x60}
      - {series: 'sluice_schedule_runs_total{sluice_schedule="mended", sluice_outcome="enqueued"}', values: _x30 1+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="SluiceTasksFailing", sluice_queue="q", sluice_task_type="lost"}', value: 1}
          - {labels: '{alertname="SluiceTasksFailing", sluice_queue="q", sluice_task_type="first"}', value: 1}
          - {labels: '{alertname="SluiceTasksExpiring", sluice_queue="q", sluice_task_type="late"}', value: 1}
          - {labels: '{alertname="SluiceScheduleFailed", sluice_schedule="first"}', value: 1}
          - {labels: '{alertname="SluiceScheduleFailed", sluice_schedule="again"}', value: 1}
      - expr: *firing
        eval_time: 50m

  - name: a clock is behind or ahead
    interval: 1m
    input_series:
      - *up
      - {series: 'sluice_clock_offset_seconds{instance="behind"}', values: 12x10}
      - {series: 'sluice_clock_offset_seconds{instance="ahead"}', values: -12x10}
      - {series: 'sluice_clock_offset_seconds{instance="close"}', values: 2x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SluiceClockDrift", instance="behind"}', value: 1}
          - {labels: '{alertname="SluiceClockDrift", instance="ahead"}', value: 1}
