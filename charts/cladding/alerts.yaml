# A Prometheus rule file. With prometheusRule.enabled, the chart installs it as a PrometheusRule.
groups:
  - name: cladding-keys
    rules:
      - alert: CladdingAcceptsUnsigned
        expr: max(cladding_accepting_unsigned) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Cladding accepts unsigned requests, so any pod can call any function and read any archive.
          description: Set the chart values internalAuth.enabled=true and internalAuth.acceptUnsigned=false.
      - alert: CladdingPodsAcceptUnsigned
        expr: max by (tenant) (cladding_pods_accepting_unsigned) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Function or builder pods accept unsigned requests.
          description: Run "clad keys status -n {{ $labels.tenant }}" to list the pods.
      - alert: CladdingAuthFailures
        expr: sum by (service, reason) (rate(cladding_auth_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Internal calls keep being rejected because of their signatures.
          description: The service {{ $labels.service }} rejects them with the reason {{ $labels.reason }}. Run "clad keys status".
      - alert: CladdingWindowsOpen
        expr: max(cladding_open_windows) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: A migration window is still open, so a tenant may still have Fission's master key.
          description: Run "clad upgrade status" to see what is left, and "clad upgrade finish" to complete the takeover.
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
          description: Run "clad doctor -n TENANT" to find out which component it is, and what to check.
      - alert: CladdingCallsFail
        expr: sum by (reason) (rate(fission_invocation_failures_total{reason=~"executor_unavailable|dial_error"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Routers cannot reach the executor or function pods.
          description: The reason is {{ $labels.reason }}. Check the nodes and any NetworkPolicy.
      - alert: CladdingTenantNotReady
        expr: max by (tenant, reason) (cladding_tenants_not_ready{reason!="Suspended"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A tenant is not ready.
          description: The reason is {{ $labels.reason }}. Run "clad tenant status -n {{ $labels.tenant }}" for details.
      - alert: CladdingStartsFail
        expr: sum by (function_namespace, function_name) (rate(fission_function_cold_start_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A function's pods keep failing to start.
          description: Run "clad doctor -n {{ $labels.function_namespace }} {{ $labels.function_name }}" to find the cause.
      - alert: CladdingTenantOverBudget
        expr: sum by (tenant, budget) (rate(cladding_requests_over_budget_total[5m])) > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: A tenant's requests keep being rejected because of its budget.
          description: The tenant has reached its budget for {{ $labels.budget }}. Run "clad tenant status -n {{ $labels.tenant }}" for details.
      - alert: CladdingPruningFails
        expr: sum(increase(cladding_prune_rounds_total{result="failed"}[6h])) > 2
        labels: { severity: warning }
        annotations:
          summary: Unused archives are not being deleted.
          description: Read the log of storagesvc to find the cause.
  - name: cladding-state-store
    rules:
      - alert: CladdingStoreFull
        expr: max(cladding_store_full) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The state store's volume is full, so async calls are refused.
          description: Enlarge the claim cladding-statestore. Run "clad store list" to see what uses it.
      - alert: CladdingStoreUnavailable
        expr: sum(rate(fission_invocation_failures_total{reason="store_unavailable"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Async calls are refused, because the state store does not take them.
          description: Read the log of statestore to find the cause.
      - alert: CladdingAsyncBacklogLarge
        expr: max by (tenant) (cladding_async_backlog) > 50000
        for: 15m
        labels: { severity: info }
        annotations:
          summary: A tenant has many async calls that wait.
          description: Run "clad tenant status -n {{ $labels.tenant }}" to compare them with its budget.
      - alert: CladdingAsyncCallsWait
        expr: max by (tenant) (cladding_async_oldest_call_age_seconds) > 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: An async call has been due for more than an hour.
          description: Run "clad fn invocations list -n {{ $labels.tenant }} --state queued -o wide" to see why.
      - alert: CladdingDeadLetters
        expr: max by (tenant) (delta(cladding_async_dead_letters[1h])) > 0
        labels: { severity: info }
        annotations:
          summary: Async calls have failed for good.
          description: Run "clad fn dlq list -n {{ $labels.tenant }}" to list them.
  - name: cladding-propagation
    rules:
      - alert: CladdingLinksBlocked
        expr: max by (state) (cladding_propagation_links{state!="Synced"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Some target Secrets are not in sync with their source.
          description: Their state is {{ $labels.state }}. Run "clad secret audit" to list them.
      - alert: CladdingPropagationStalled
        expr: max(cladding_propagation_stalled_watches) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The propagator cannot watch some namespaces, so changes to their Secrets are not copied.
          description: Read the propagator's log to see which namespaces are affected.
