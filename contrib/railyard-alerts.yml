# Prometheus rules for the text file that railyardd writes (MetricsFile in railyard.conf).
groups:
  - name: railyard
    rules:
      - alert: RailyardMetricsMissing
        expr: absent(railyardd_last_sweep_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No metrics from railyardd. Check MetricsFile and the text file collector.
      - alert: RailyardMapStale
        expr: time() > railyardd_map_fresh_until_timestamp_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs are placed on an old map. Run railyard doctor.
      - alert: RailyardScanHeldBack
        expr: railyardd_held_back_scans > 0
        labels: {severity: critical}
        annotations:
          summary: A scan lost much of the fabric. See the log of railyardd.
      # These three go by findings and not by ports, so that one cause gives one alert, and
      # `railyard silence` quiets it.
      - alert: RailyardCriticalFinding
        expr: railyard_finding{severity="critical"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A switch or a subnet has failed: {{ $labels.kind }}. Run railyard check {{ $labels.id }}."
      - alert: RailyardFault
        expr: railyard_finding{severity="fault", kind!~"nvlink_.*"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} at {{ or $labels.node $labels.switch $labels.group }}. Run railyard check {{ $labels.id }}."
      - alert: RailyardNvlinkUnhealthy
        expr: count without (node, health) (railyard_nvlink_unhealthy and on (instance, node) railyard_finding{kind=~"nvlink_.*"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} of the nodes in {{ or $labels.domain "no domain" }} have bad NVLink. Run railyard check.'
      - alert: RailyardWaitingIdlesGpus
        expr: railyard_jobs_held_gpu_hours > 10 and railyard_jobs_held_gpu_hours > 0.02 * railyard_jobs_gpu_hours
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Waiting jobs idled {{ $value | printf "%.0f" }} GPU-hours of {{ $labels.partition }} in a day,
            over 2% of what ran. Run railyard report --since 1d, and consider a lower MaxWait.
      - alert: RailyardStructureChanged
        expr: time() - railyardd_structure_changed_timestamp_seconds < 86400
        labels: {severity: info}
        annotations:
          summary: Nodes, groups or rails changed. railyard doctor says if topology.conf must follow.
