# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a daemon that is down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="broker", instance="gone"}', values: 1 0x9}
      - {series: 'up{job="broker", instance="restarted"}', values: 1 1 1 1 0 0 1x4}
    alert_rule_test:
      - eval_time: 5m
        alertname: BrokerDown
        exp_alerts:
          - exp_labels: {severity: critical, job: broker, instance: gone}
            exp_annotations: {summary: The daemon at gone does not answer}

  - name: a loop that stops after five minutes, and a store that fails then
    interval: 1m
    input_series:
      - {series: broker_loop_last_turn_timestamp_seconds, values: 0+60x5 300x9}
      - {series: broker_store_writable, values: 1x5 0x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: BrokerLoopStalled}
      - {eval_time: 5m, alertname: BrokerCannotCommit}
      - eval_time: 8m
        alertname: BrokerLoopStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The main loop has stopped turning}
      - eval_time: 8m
        alertname: BrokerCannotCommit
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The daemon cannot write to its database}

  - name: a disk that is nearly full or filling fast, but not one that is low and steady
    interval: 1m
    input_series:
      - {series: 'broker_state_free_bytes{instance="full"}', values: 40x60}
      - {series: 'broker_state_free_bytes{instance="filling"}', values: 260-2x60}
      - {series: 'broker_state_free_bytes{instance="steady"}', values: 100x60}
      - {series: 'broker_state_size_bytes{instance="full"}', values: 1000x60}
      - {series: 'broker_state_size_bytes{instance="filling"}', values: 1000x60}
      - {series: 'broker_state_size_bytes{instance="steady"}', values: 1000x60}
      - {series: 'broker_site_spool_free_bytes{site="full"}', values: 40x60}
      - {series: 'broker_site_spool_free_bytes{site="filling"}', values: 260-2x60}
      - {series: 'broker_site_spool_free_bytes{site="steady"}', values: 100x60}
      - {series: 'broker_site_spool_size_bytes{site="full"}', values: 1000x60}
      - {series: 'broker_site_spool_size_bytes{site="filling"}', values: 1000x60}
      - {series: 'broker_site_spool_size_bytes{site="steady"}', values: 1000x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: BrokerStateDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: The disk of the state directory has 4% free}
          - exp_labels: {severity: warning, instance: filling}
            exp_annotations: {summary: The disk of the state directory has 20% free}
      - eval_time: 30m
        alertname: BrokerSpoolFilling
        exp_alerts:
          - exp_labels: {severity: warning, site: full}
            exp_annotations: {summary: The disk of the spool at full has 4% free}
          - exp_labels: {severity: warning, site: filling}
            exp_annotations: {summary: The disk of the spool at filling has 20% free}

  - name: a site that never gets through and one that needs a login, but not one that is drained
    interval: 1m
    input_series:
      - {series: 'broker_site_state{site="alpha", state="down"}', values: 1x5 0 1x9}
      - {series: 'broker_site_state{site="alpha", state="connecting"}', values: 0x5 1 0x9}
      - {series: 'broker_site_state{site="beta", state="needs-login"}', values: 1x15}
      - {series: 'broker_site_state{site="beta", state="down"}', values: 0x15}
      - {series: 'broker_site_state{site="gamma", state="draining"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: BrokerSiteDown}
      - eval_time: 11m
        alertname: BrokerSiteDown
        exp_alerts:
          - exp_labels: {severity: warning, site: alpha}
            exp_annotations: {summary: alpha is down}
      - eval_time: 3m
        alertname: BrokerSiteNeedsLogin
        exp_alerts:
          - exp_labels: {severity: warning, site: beta}
            exp_annotations: {summary: beta waits for `broker site login beta`}

  - name: a certificate that ends after three hours
    interval: 1m
    input_series:
      - {series: 'broker_site_credentials_expiry_timestamp_seconds{site="alpha"}', values: 10800x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: BrokerCredentialExpiring}
      - eval_time: 61m
        alertname: BrokerCredentialExpiring
        exp_alerts:
          - exp_labels: {severity: warning, site: alpha}
            exp_annotations: {summary: The SSH certificate for alpha has less than two hours left}

  - name: results that never come home, but not a long run
    interval: 1m
    input_series:
      - {series: 'broker_oldest_job_age_seconds{site="alpha", state="staging-out"}', values: 0+60x70}
      - {series: 'broker_oldest_job_age_seconds{site="alpha", state="running"}', values: 90000+60x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: BrokerJobsStuck}
      - eval_time: 70m
        alertname: BrokerJobsStuck
        exp_alerts:
          - exp_labels: {severity: warning, site: alpha, state: staging-out}
            exp_annotations: {summary: A job has been staging-out at alpha for over an hour}

  - name: a line that stands still, but not one that moves or has only just formed
    interval: 5m
    input_series:
      - {series: 'broker_oldest_job_age_seconds{instance="still", state="waiting"}', values: 0+300x90}
      - {series: 'broker_oldest_job_age_seconds{instance="moving", state="waiting"}', values: 0+300x90}
      - {series: 'broker_oldest_job_age_seconds{instance="new", state="waiting"}', values: 0x78 23700+300x11}
      - {series: 'broker_queue_wait_seconds_count{instance="still", site="alpha"}', values: 7x90}
      - {series: 'broker_queue_wait_seconds_count{instance="moving", site="alpha"}', values: 7+1x90}
    alert_rule_test:
      - {eval_time: 5h, alertname: BrokerJobsNotStarting}
      - eval_time: 7h
        alertname: BrokerJobsNotStarting
        exp_alerts:
          - exp_labels: {severity: warning, instance: still}
            exp_annotations: {summary: "Jobs are ready, and none has started for six hours"}
