# A Prometheus rule file. With prometheusRule.enabled, the chart installs it as a PrometheusRule.
groups:
  - name: cladding-keys
    rules:
      - alert: CladdingAcceptsUnsigned
        expr: max(cladding_accepting_unsigned) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Any pod can call any function and read any archive.
          description: Set internalAuth.enabled=true, and internalAuth.acceptUnsigned=false.
      - alert: CladdingPodsAcceptUnsigned
        expr: max by (tenant) (cladding_pods_accepting_unsigned) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Function or builder pods accept unsigned requests.
          description: '"clad keys status -n {{ $labels.tenant }}" names them.'
      - alert: CladdingAuthFailures
        expr: sum by (service, reason) (rate(cladding_auth_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Internal calls keep being refused for their signatures.
          description: 'The reason at {{ $labels.service }} is {{ $labels.reason }}. See "clad keys status".'
      - alert: CladdingWindowsOpen
        expr: max(cladding_open_windows) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: Tenants may still hold Fission's master key.
          description: See "clad upgrade status", and end the takeover with "clad upgrade finish".
