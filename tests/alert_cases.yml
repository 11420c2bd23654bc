# For `promtool test rules`: all is well for ten minutes, and then everything goes wrong.
rule_files: [../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="livetaps"}', values: 1+0x9 0+0x10 }
      - { series: 'livetaps_healthy', values: 1+0x9 0+0x10 }
      - { series: 'livetaps_journal_lag_seconds', values: 0.03+0x9 5+0x10 }
      - { series: 'livetaps_refusals_total{code="storage"}', values: 0+0x9 1+1x10 }
      - { series: 'livetaps_request_duration_seconds_bucket{op="push",le="0.01"}', values: 0+100x9 900+0x10 }
      - { series: 'livetaps_request_duration_seconds_bucket{op="push",le="1.0"}', values: 0+100x20 }
      - { series: 'livetaps_request_duration_seconds_bucket{op="push",le="+Inf"}', values: 0+100x20 }
      - { series: 'livetaps_webhook_events_total{outcome="dropped"}', values: 0+0x9 1+1x10 }
      - { series: 'livetaps_stream_state{stream="a",state="diverged"}', values: _x10 1+0x10 }
      - { series: 'livetaps_stream_state{stream="b",state="damaged"}', values: _x10 1+0x10 }
      - { series: 'livetaps_stream_state{stream="c",state="silent"}', values: _x10 1+0x10 }
      - { series: 'livetaps_stream_stalled{stream="d"}', values: 0+0x9 1+0x10 }
      - { series: 'livetaps_stream_alerts{stream="d"}', values: 0+0x9 2+0x10 }
      - { series: 'livetaps_events_total{event="changed"}', values: 0+0x9 1+1x10 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="LivetapsDown"}', value: 1 }
          - { labels: '{alertname="LivetapsDiskFailing"}', value: 1 }
          - { labels: '{alertname="LivetapsJournalBehind"}', value: 1 }
          - { labels: '{alertname="LivetapsRefusing"}', value: 1 }
          - { labels: '{alertname="LivetapsSlow"}', value: 1 }
          - { labels: '{alertname="LivetapsWebhookDropping"}', value: 1 }
          - { labels: '{alertname="LivetapsStreamDiverged"}', value: 1 }
          - { labels: '{alertname="LivetapsStreamDamaged"}', value: 1 }
          - { labels: '{alertname="LivetapsStreamSilent"}', value: 1 }
          - { labels: '{alertname="LivetapsStreamStalled"}', value: 1 }
          - { labels: '{alertname="LivetapsStreamPastThreshold"}', value: 1 }
          - { labels: '{alertname="LivetapsPlantChanged"}', value: 1 }
