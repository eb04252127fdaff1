# For a scrape job named "pacsai". Every listener reports the whole node, so most rules take the maximum.
groups:
  - name: pacsai
    rules:
      - alert: PacsaiDown
        expr: up{job="pacsai"} == 0 or absent(up{job="pacsai"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: pacsai does not answer, so senders cannot deliver images to it.
      - alert: PacsaiUnhealthy
        expr: pacsai_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails its health check. /healthz says why."
      - alert: PacsaiNoWorker
        expr: count by (job) (pacsai_healthy) unless count by (job) (pacsai_worker_last_seen_seconds{device!=""} < 60)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, so no image is analysed.
      - alert: PacsaiResultsSlow
        expr: |
          histogram_quantile(0.95, max by (job, le) (rate(pacsai_latency_seconds_bucket[15m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Results take over a minute. Unless a backfill is running, add workers.
      - alert: PacsaiAnalysesFailing
        expr: max by (job) (increase(pacsai_images_total{outcome="failed"}[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Images are failing. The dashboard shows each reason.
      - alert: PacsaiDeliveryStuck
        expr: |
          max by (job, destination) (pacsai_outbox_oldest_seconds) > 600
          unless max by (job, destination) (pacsai_destination_paused) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Results have waited ten minutes for {{ $labels.destination }}. Run pacsai check."
      - alert: PacsaiDeliveryRefused
        expr: max by (job, destination) (pacsai_outbox_failed) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} refused results. The dashboard says why, and can resend them."
      - alert: PacsaiDestinationLeftPaused
        expr: max by (job, destination) (pacsai_destination_paused) == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has been paused for 12 hours, and its backlog cannot be removed."
      - alert: PacsaiDiskFilling
        expr: min by (job) (pacsai_disk_free_bytes / pacsai_disk_size_bytes) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of the disk is free. Shorten retention or add space.
      - alert: PacsaiDrift
        expr: max by (job, device) (pacsai_drift_alert) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Images from {{ $labels.device }} have changed. Check its results in the dashboard."
