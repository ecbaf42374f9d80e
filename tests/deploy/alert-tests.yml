# Unit tests of the alert rules, for `promtool test rules`. Each alert is quiet at first, and then fires.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'metertree_leader{instance="a"}', values: 1x30 0x60 }
      - { series: 'metertree_leader{instance="b"}', values: 0x90 }
    alert_rule_test:
      - { alertname: MetertreeHasNoTrainer, eval_time: 25m }
      - alertname: MetertreeHasNoTrainer
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker leads, so no rules are trained and no commands are answered.

  - interval: 1m
    input_series:
      - { series: 'metertree_server_up{server="kafka"}', values: 1x10 0 1x10 0x10 }
      - { series: 'metertree_server_up{server="redis"}', values: 1x33 }
      - { series: 'metertree_lag_messages', values: 0x10 NaN 0x10 NaN NaN NaN NaN NaN }
    alert_rule_test:
      - { alertname: MetertreeServerDown, eval_time: 12m }
      - alertname: MetertreeServerDown
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: critical, server: kafka }
            exp_annotations:
              summary: A worker gets no answer from kafka.

  - interval: 1m
    input_series:
      - { series: 'metertree_failing{step="audit"}', values: 0x5 1 1 0x12 1x5 0 1x10 }
    alert_rule_test:
      - { alertname: MetertreeStepFailing, eval_time: 13m }
      - alertname: MetertreeStepFailing
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: critical, step: audit }
            exp_annotations:
              summary: The step audit keeps failing. The worker's /readyz gives the cause.

  - interval: 1m
    input_series:
      - { series: 'metertree_lag_messages', values: 500x90 }
      - { series: 'metertree_readings_total', values: 0+100x90 }
      - { series: 'metertree_stalled_seconds', values: 0x30 0+60x60 }
    alert_rule_test:
      - { alertname: MetertreeIngestStalled, eval_time: 35m }
      - alertname: MetertreeIngestStalled
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Messages wait and are not stored. Redis may be full or out of reach.

  - interval: 1m
    input_series:
      - { series: 'metertree_lag_messages', values: 500x90 }
      - { series: 'metertree_readings_total', values: 0+100x30 3000x60 }
    alert_rule_test:
      - { alertname: MetertreeIngestStalled, eval_time: 30m }
      - alertname: MetertreeIngestStalled
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Messages wait and are not stored. Redis may be full or out of reach.

  - interval: 1m
    input_series:
      - { series: 'metertree_lag_messages', values: 900000-10000x60 300000+10000x90 }
    alert_rule_test:
      - { alertname: MetertreeFallingBehind, eval_time: 55m }
      - alertname: MetertreeFallingBehind
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The lag is large and still growing. Add workers.

  - interval: 1m
    input_series:
      - { series: 'metertree_unsettled_accounts', values: 5000x20 0 5000x120 }
    alert_rule_test:
      - { alertname: MetertreeSettlingBehind, eval_time: 60m }
      - alertname: MetertreeSettlingBehind
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 1,000 accounts have been waiting to be settled for half an hour. Add workers.

  - interval: 1m
    input_series:
      - { series: 'metertree_refused_total{reason="invalid"}', values: 0x5 9x60 10+5x60 }
    alert_rule_test:
      - { alertname: MetertreeRefusingMessages, eval_time: 40m }
      - alertname: MetertreeRefusingMessages
        eval_time: 110m
        exp_alerts:
          - exp_labels: { severity: warning, reason: invalid }
            exp_annotations:
              summary: Messages keep being refused (invalid). They are in the dead-letters topic.

  - interval: 1m
    input_series:
      - { series: 'metertree_bills{state="pending"}', values: 10x1500 30x1500 }
      - { series: 'metertree_bills{state="counted"}', values: 90x1500 70x1500 }
    alert_rule_test:
      - { alertname: MetertreeBillsPending, eval_time: 1490m }
      - alertname: MetertreeBillsPending
        eval_time: 2990m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over a fifth of the bills are pending. `metertree ledger` gives the reason for each.

  - interval: 1m
    input_series:
      - { series: 'metertree_model_age_seconds{model="cost"}', values: 3880800+60x240 }
    alert_rule_test:
      - { alertname: MetertreeRulesStale, eval_time: 2h }
      - alertname: MetertreeRulesStale
        eval_time: 4h
        exp_alerts:
          - exp_labels: { severity: warning, model: cost }
            exp_annotations:
              summary: The rules of cost are over 45 days old. Bills may have stopped, or the model is pinned.
