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
  - name: cladding-service
    rules:
      - alert: CladdingComponentDown
        expr: >-
          absent(cladding_ready{component="router"} == 1) or absent(cladding_ready{component="executor"} == 1) or
          absent(cladding_ready{component="storagesvc"} == 1) or absent(cladding_ready{component="tenantcontroller"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A component that all tenants need has no ready pod, or is not being scraped.
          description: '"clad doctor -n TENANT" names it, and says where to look.'
      - alert: CladdingCallsFail
        expr: sum by (reason) (rate(fission_invocation_failures_total{reason=~"executor_unavailable|dial_error"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Routers cannot reach the executor, or function pods.
          description: The reason is {{ $labels.reason }}. Check the nodes and any NetworkPolicy.
      - alert: CladdingTenantNotReady
        expr: max by (tenant, reason) (cladding_tenants_not_ready{reason!="Suspended"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A tenant is not served.
          description: The reason is {{ $labels.reason }}. See "clad tenant status -n {{ $labels.tenant }}".
      - alert: CladdingStartsFail
        expr: sum by (function_namespace, function_name) (rate(fission_function_cold_start_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A function's pods keep failing to start.
          description: See "clad doctor -n {{ $labels.function_namespace }} {{ $labels.function_name }}".
      - alert: CladdingTenantOverBudget
        expr: sum by (tenant, budget) (rate(cladding_requests_over_budget_total[5m])) > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: A tenant's requests keep being refused for its budget.
          description: It is at its {{ $labels.budget }}. See "clad tenant status -n {{ $labels.tenant }}".
      - alert: CladdingPruningFails
        expr: sum(increase(cladding_prune_rounds_total{result="failed"}[6h])) > 2
        labels: { severity: warning }
        annotations:
          summary: Unused archives are not being deleted.
          description: The log of storagesvc has the cause.
  - name: cladding-propagation
    rules:
      - alert: CladdingLinksBlocked
        expr: max by (state) (cladding_propagation_links{state!="Synced"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Secrets ask for a source, and do not get its data.
          description: Their state is {{ $labels.state }}. "clad secret audit" lists them.
      - alert: CladdingPropagationStalled
        expr: max(cladding_propagation_stalled_watches) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The propagator cannot watch some namespaces, so changes there do not flow.
          description: Its log names them.
