# Example rules for Prometheus. They take the scrape job to be named livetaps; metrics.md has the rest.
groups:
  - name: livetaps-service
    rules:
      - alert: LivetapsDown
        expr: up{job="livetaps"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The service has stopped, or its loop is stuck. Look at its log.
      - alert: LivetapsDiskFailing
        expr: livetaps_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The state folder cannot be written. /health gives the cause.
      - alert: LivetapsJournalBehind
        expr: livetaps_journal_lag_seconds > 2
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The disk is not keeping up, so a power cut would lose seconds of samples.
      - alert: LivetapsRefusing
        expr: increase(livetaps_refusals_total{code=~"storage|internal|too_large|forbidden"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests are being refused as {{ $labels.code }}."
      - alert: LivetapsSlow
        expr: histogram_quantile(0.99, rate(livetaps_request_duration_seconds_bucket{op="push"}[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than one push in a hundred takes over 250 ms.
      - alert: LivetapsWebhookDropping
        expr: increase(livetaps_webhook_events_total{outcome="dropped"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Events are not reaching the webhook. The service's log gives the cause.

  # A stream's name is in the label `stream` alone, since summaries often end up where markup is read.
  - name: livetaps-streams
    rules:
      - alert: LivetapsStreamDiverged
        expr: livetaps_stream_state{state="diverged"} == 1 or increase(livetaps_events_total{event="diverged"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A filter has diverged. Lower its mu, and reset it if it has stopped.
      - alert: LivetapsStreamDamaged
        expr: livetaps_stream_state{state="damaged"} == 1
        labels: { severity: critical }
        annotations:
          summary: A stream's journal is damaged. Run livetaps repair.
      - alert: LivetapsStreamSilent
        expr: livetaps_stream_state{state="silent"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A stream gets no samples. Check its sensor.
      - alert: LivetapsStreamStalled
        expr: livetaps_stream_stalled == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A stream's error has risen and its step is too small to answer. Raise mu, or reset it.
      - alert: LivetapsStreamPastThreshold
        expr: livetaps_stream_alerts > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A stream is past a threshold in its alerts setting.
      - alert: LivetapsPlantChanged
        expr: increase(livetaps_events_total{event="changed"}[5m]) > 0
        labels: { severity: info }
        annotations:
          summary: What a filter models has changed. livetaps watch shows which.
