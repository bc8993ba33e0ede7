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
      - alert: RailyardPortUnhealthy
        expr: railyard_port_unhealthy > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} {{ $labels.hca }} is {{ $labels.health }}. Run railyard check."
      - alert: RailyardNewFindings
        expr: railyard_findings > railyard_findings offset 1h
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The fabric has more findings than an hour ago. Run railyard check.
      - alert: RailyardStructureChanged
        expr: time() - railyardd_structure_changed_timestamp_seconds < 86400
        labels: {severity: info}
        annotations:
          summary: Nodes, groups or rails changed. railyard doctor says if topology.conf must follow.
