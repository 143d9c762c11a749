# Prometheus for crsd. Merge this into your own configuration, and put alerts.yml beside it.
#
# The daemons listen on loopback by default. To scrape them from another machine, set in crsd.toml:
#   [agent]  listen = "0.0.0.0:9741"
#   [leader] listen = "0.0.0.0:9742"

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The alerts know crsd's jobs by names that begin with "crsd", and tell clusters apart by the label `cluster`.
scrape_configs:
  - job_name: crsd-agent
    static_configs:
      - targets: ["node1:9741", "node2:9741", "node3:9741"]
        labels:
          cluster: default

  # List every candidate: only the elected one describes the cluster.
  - job_name: crsd-leader
    static_configs:
      - targets: ["node1:9742", "node2:9742"]
        labels:
          cluster: default
