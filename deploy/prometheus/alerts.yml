# A sleeping disk raises none of these. They expect one cluster, scraped as the job "tiger".
groups:
  - name: tiger-data
    rules:
      - alert: TigerServerDown
        expr: up{job="tiger"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: TigerNoMaster
        expr: absent(tiger_master_leading == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No master leads, so nothing can be read or written"}
      - alert: TigerHalted
        expr: tiger_halted == 1
        labels: {severity: critical}
        annotations: {summary: "The catalogue is out of date: see tiger status"}
      - alert: TigerFilesUnreadable
        expr: tiger_files_unreadable > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} files cannot be read: see the dashboard"}
      - alert: TigerFilesAtRisk
        expr: tiger_files_short_of_redundancy > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} files are short of redundancy"}
      - alert: TigerNodeOffline
        expr: tiger_node_online == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.host }} sends no heartbeats"}
      - alert: TigerVolumeLost
        expr: tiger_disk_health{health!="ok"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} volume {{ $labels.volume }} is {{ $labels.health }}"
      - alert: TigerDriveInTrouble
        expr: tiger_disk_observed_state{state=~"missing|failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A drive of node {{ $labels.node }} volume {{ $labels.volume }} is {{ $labels.state }}"
      - alert: TigerRepairStuck
        expr: tiger_repair_stuck_blobs > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} parts of files lack copies and cannot be repaired"}
      - alert: TigerScrubOverdue
        # Five days past the default store.scrub_period_s.
        expr: tiger_disk_scrub_age_seconds > 35 * 86400
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} volume {{ $labels.volume }} is overdue for its scrub"
      - alert: TigerNearlyFull
        expr: sum(tiger_disk_free_bytes) < 0.1 * sum(tiger_disk_free_bytes + tiger_disk_stored_bytes)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Less than a tenth of the space is free"}
      - alert: TigerPolicyFallback
        expr: tiger_policy_fallback == 1
        labels: {severity: warning}
        annotations: {summary: "The external policy failed, and the built-in one planned instead"}

  - name: tiger-room
    rules:
      - alert: TigerNodeHot
        expr: tiger_node_available == 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.host }} is too hot for work"}
      - alert: TigerDiskHot
        # The default temperature_max_c.
        expr: tiger_disk_temperature_celsius > 55
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} volume {{ $labels.volume }} is at {{ $value }} °C"
      - alert: TigerSensorSilent
        expr: tiger_node_sensor_declared == 1 and tiger_node_inlet_measured == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The inlet of {{ $labels.host }} is unknown: see tiger status"}
      - alert: TigerStartBudgetSpent
        expr: tiger_disk_starts_left == 0 and increase(tiger_disk_starts_total[1d]) > 0
        labels: {severity: info}
        annotations:
          summary: "Node {{ $labels.node }} volume {{ $labels.volume }} will spin until tomorrow"
      - alert: TigerOutsideWakes
        expr: increase(tiger_disk_wakes_total{cause="external"}[6h]) > 3
        labels: {severity: info}
        annotations:
          summary: "Another program keeps waking node {{ $labels.node }} volume {{ $labels.volume }}"
