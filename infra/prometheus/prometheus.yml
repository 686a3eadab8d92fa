global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# The names are those of compose.yaml's services. Each has an address for every container.
scrape_configs:
  - job_name: tidemark-worker
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464}
  - job_name: tidemark-api
    dns_sd_configs:
      - {names: [api], type: A, port: 8080}
