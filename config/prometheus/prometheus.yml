# This file scrapes a daemon whose config has `listen = 9464` under [metrics].
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: broker # The alerts and dashboards rely on this name.
    static_configs:
      - targets: ["127.0.0.1:9464"]
