rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: a healthy node, and a paused destination with a backlog, raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="pacsai"}', values: 1+0x30}
      - {series: 'pacsai_healthy{job="pacsai"}', values: 1+0x30}
      - {series: 'pacsai_worker_last_seen_seconds{job="pacsai", device="cpu"}', values: 2+0x30}
      - {series: 'pacsai_outbox_oldest_seconds{job="pacsai", destination="a"}', values: 0+60x30}
      - {series: 'pacsai_destination_paused{job="pacsai", destination="a"}', values: 1+0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
  - name: two listeners with no worker and a dead PACS raise each alert once
    interval: 1m
    input_series:
      - {series: 'up{job="pacsai"}', values: 1+0x30}
      - {series: 'pacsai_healthy{job="pacsai"}', values: 1+0x30}
      - {series: 'pacsai_outbox_oldest_seconds{job="pacsai", instance="1", destination="a"}', values: 0+60x30}
      - {series: 'pacsai_outbox_oldest_seconds{job="pacsai", instance="2", destination="a"}', values: 0+60x30}
      - {series: 'pacsai_destination_paused{job="pacsai", destination="a"}', values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PacsaiNoWorker"}', value: 1}
          - {labels: '{alertname="PacsaiDeliveryStuck"}', value: 1}
