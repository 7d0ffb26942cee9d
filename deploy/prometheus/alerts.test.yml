# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy cluster with a sleeping disk and a node with no sensor raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="tiger"}', values: 1x60}
      - {series: tiger_master_leading, values: 1x60}
      - {series: 'tiger_master_leading{instance="standby"}', values: 0x60}
      - {series: tiger_halted, values: 0x60}
      - {series: tiger_files_unreadable, values: 0x60}
      - {series: tiger_files_short_of_redundancy, values: 0x20 9x10 0x28}
      - {series: tiger_policy_fallback, values: 0x60}
      - {series: tiger_node_online, values: 1x20 0 1x38}
      - {series: tiger_node_available, values: 1x60}
      - {series: tiger_node_sensor_declared, values: 0x60}
      - {series: tiger_node_inlet_measured, values: 0x60}
      - {series: tiger_repair_stuck_blobs, values: 0x60}
      - {series: 'tiger_disk_health{health="ok"}', values: 1x60}
      - {series: 'tiger_disk_health{health="failed"}', values: 0x60}
      - {series: 'tiger_disk_observed_state{state="asleep"}', values: 1x60}
      - {series: 'tiger_disk_observed_state{state="missing"}', values: 0x60}
      - {series: tiger_disk_temperature_celsius, values: 55x10 stale}
      - {series: tiger_disk_scrub_age_seconds, values: 2592000x60}
      - {series: tiger_disk_free_bytes, values: 11x60}
      - {series: tiger_disk_stored_bytes, values: 89x60}
      - {series: tiger_disk_starts_left, values: 0x60}
      - {series: tiger_disk_starts_total, values: 0x60}
      - {series: 'tiger_disk_wakes_total{cause="read"}', values: 0+1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="tiger", instance="a2:7071"}', values: 0x60}
      - {series: tiger_master_leading, values: 0x60}
      - {series: tiger_halted, values: 1x60}
      - {series: tiger_files_unreadable, values: 51x60}
      - {series: tiger_files_short_of_redundancy, values: 9x60}
      - {series: tiger_policy_fallback, values: 1x60}
      - {series: 'tiger_node_online{host="a2"}', values: 0x60}
      - {series: 'tiger_node_available{host="a3"}', values: 0x60}
      - {series: 'tiger_node_sensor_declared{host="a1"}', values: 1x60}
      - {series: 'tiger_node_inlet_measured{host="a1"}', values: 0x60}
      - {series: tiger_repair_stuck_blobs, values: 7x60}
      - {series: 'tiger_disk_health{node="0", volume="1", health="missing"}', values: 1x60}
      - {series: 'tiger_disk_observed_state{state="failed"}', values: 1x60}
      - {series: tiger_disk_temperature_celsius, values: 56x60}
      - {series: tiger_disk_scrub_age_seconds, values: 3100000x60}
      - {series: tiger_disk_free_bytes, values: 9x60}
      - {series: tiger_disk_stored_bytes, values: 91x60}
      - {series: tiger_disk_starts_left, values: 0x60}
      - {series: tiger_disk_starts_total, values: 0+1x60}
      - {series: 'tiger_disk_wakes_total{cause="external"}', values: 0+1x60}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TigerServerDown"}', value: 1}
          - {labels: '{alertname="TigerNoMaster"}', value: 1}
          - {labels: '{alertname="TigerHalted"}', value: 1}
          - {labels: '{alertname="TigerFilesUnreadable"}', value: 1}
          - {labels: '{alertname="TigerFilesAtRisk"}', value: 1}
          - {labels: '{alertname="TigerNodeOffline"}', value: 1}
          - {labels: '{alertname="TigerVolumeLost"}', value: 1}
          - {labels: '{alertname="TigerDriveInTrouble"}', value: 1}
          - {labels: '{alertname="TigerRepairStuck"}', value: 1}
          - {labels: '{alertname="TigerScrubOverdue"}', value: 1}
          - {labels: '{alertname="TigerNearlyFull"}', value: 1}
          - {labels: '{alertname="TigerPolicyFallback"}', value: 1}
          - {labels: '{alertname="TigerNodeHot"}', value: 1}
          - {labels: '{alertname="TigerDiskHot"}', value: 1}
          - {labels: '{alertname="TigerSensorSilent"}', value: 1}
          - {labels: '{alertname="TigerStartBudgetSpent"}', value: 1}
          - {labels: '{alertname="TigerOutsideWakes"}', value: 1}
    alert_rule_test:
      - alertname: TigerVolumeLost
        eval_time: 1m
      - alertname: TigerVolumeLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: "0", volume: "1", health: missing}
            exp_annotations: {summary: Node 0 volume 1 is missing}
