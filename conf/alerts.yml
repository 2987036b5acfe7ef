# Prometheus alert rules. Name this file under rule_files, and scrape the admin listener as the job "sheetbend".
groups:
  - name: sheetbend
    rules:
      - alert: SheetbendDown
        expr: up{job="sheetbend"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that the server runs, and that [admin] listen and hosts let Prometheus in.

      - alert: SheetbendFailing
        expr: sheetbend_health{state="failing"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.instance }} go without answers."
          description: "`sheetbend stats` names each problem and what to do."

      - alert: SheetbendDegraded
        expr: sheetbend_health{state="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a lasting problem."
          description: "`sheetbend stats` names each problem and what to do."

      - alert: SheetbendUpstreamUnusable
        expr: sheetbend_upstream_state{state=~"down|refusing"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The upstream {{ $labels.upstream }} for {{ $labels.zone }} is {{ $labels.state }}."
          description: Check its address and the network. The server's log has the cause.

      - alert: SheetbendListUnusable
        expr: sheetbend_list_up == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.list }} cannot be downloaded, or has no usable rule."
          description: "`sheetbend stats` gives the cause."

      - alert: SheetbendCertificateExpiring
        expr: sheetbend_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than two days left."
          description: Renew it. The server picks up the new files by itself.

      - alert: SheetbendWorkerReplaced
        expr: increase(sheetbend_worker_replacements_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} died or stood still."
          description: The server's log has the cause.

      - alert: SheetbendOverloaded
        expr: rate(sheetbend_limits_total{limit=~"overload|resolutions|waiting_queries"}[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses queries at the limit {{ $labels.limit }}."
          description: Add workers or machines, or raise the limit.

      - alert: SheetbendManyBogus
        expr: >-
          rate(sheetbend_dnssec_results_total{result="bogus"}[10m]) > 0.1
          and rate(sheetbend_dnssec_results_total{result="bogus"}[10m])
          > ignoring (result) 0.1 * sum without (result) (rate(sheetbend_dnssec_results_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the resolutions of {{ $labels.instance }} fail DNSSEC validation."
          description: Check the clock and the trust anchors. If one zone is at fault, see negative_anchors.
