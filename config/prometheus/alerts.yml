# docs/monitoring.md says what to do about each alert.
groups:
  - name: broker-daemon
    rules:
      - alert: BrokerDown
        expr: up{job="broker"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon at {{ $labels.instance }} does not answer"

      - alert: BrokerLoopStalled
        expr: timestamp(broker_loop_last_turn_timestamp_seconds) - broker_loop_last_turn_timestamp_seconds > 60
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The main loop has stopped turning"

      - alert: BrokerCannotCommit
        expr: broker_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon cannot write to its database"

      - alert: BrokerStateDiskFilling
        expr: >-
          broker_state_free_bytes / broker_state_size_bytes < 0.05
          or (broker_state_free_bytes / broker_state_size_bytes < 0.25
              and predict_linear(broker_state_free_bytes[1h], 6 * 3600) < 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the state directory has {{ $value | humanizePercentage }} free"

  - name: broker-sites
    rules:
      # The states are added up, so that a site that keeps trying to connect does not reset the clock.
      - alert: BrokerSiteDown
        expr: sum without (state) (broker_site_state{state=~"down|connecting"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is down"

      - alert: BrokerSiteNeedsLogin
        expr: sum without (state) (broker_site_state{state="needs-login"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} waits for `broker site login {{ $labels.site }}`"

      - alert: BrokerCredentialExpiring
        expr: broker_site_credentials_expiry_timestamp_seconds - time() < 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The SSH certificate for {{ $labels.site }} has less than two hours left"

      - alert: BrokerSpoolFilling
        expr: >-
          broker_site_spool_free_bytes / broker_site_spool_size_bytes < 0.05
          or (broker_site_spool_free_bytes / broker_site_spool_size_bytes < 0.25
              and predict_linear(broker_site_spool_free_bytes[1h], 6 * 3600) < 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the spool at {{ $labels.site }} has {{ $value | humanizePercentage }} free"

  - name: broker-jobs
    rules:
      - alert: BrokerJobsStuck
        expr: broker_oldest_job_age_seconds{state=~"staging-in|staging-out"} > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job has been {{ $labels.state }} at {{ $labels.site }} for over an hour"

      # A long line is no fault while it moves. Nor is an old job whose parents have only just ended.
      - alert: BrokerJobsNotStarting
        expr: >-
          max without (state, site) (broker_oldest_job_age_seconds{state=~"waiting|queued"}) > 6 * 3600
          and min_over_time(max without (state, site) (broker_oldest_job_age_seconds{state=~"waiting|queued"})[6h:5m]) > 0
          unless sum without (site) (increase(broker_queue_wait_seconds_count[6h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs are ready, and none has started for six hours"
