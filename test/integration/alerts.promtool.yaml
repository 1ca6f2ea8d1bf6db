# For `promtool test rules`. Each alert fires for its cause, and not early or for what only looks like it.
rule_files: [../../charts/cladding/alerts.yaml]
tests:
  - name: a healthy install, with a suspended tenant and callers who ask for what is not there
    interval: 1m
    input_series:
      - { series: 'cladding_ready{component="router", pod="a"}', values: 1x1500 }
      - { series: 'cladding_ready{component="router", pod="b"}', values: 0x1500 }
      - { series: 'cladding_ready{component="executor"}', values: 1x1500 }
      - { series: 'cladding_ready{component="storagesvc"}', values: 1x1500 }
      - { series: 'cladding_ready{component="tenantcontroller"}', values: 1x1500 }
      - { series: cladding_accepting_unsigned, values: 0x1500 }
      - { series: cladding_open_windows, values: 0x1500 }
      - { series: 'cladding_auth_failures_total{service="router", reason="stale"}', values: 7x1500 }
      - { series: 'cladding_tenants_not_ready{tenant="a", reason="Suspended"}', values: 1x1500 }
      - { series: 'fission_invocation_failures_total{reason="no_route"}', values: 0+9x1500 }
      - { series: 'fission_function_cold_start_errors_total{function_name="f"}', values: 3x1500 }
      - { series: 'cladding_requests_over_budget_total{tenant="a"}', values: 3x1500 }
      - { series: 'cladding_prune_rounds_total{result="complete"}', values: 0+1x1500 }
      - { series: 'cladding_propagation_links{state="Synced"}', values: 5x1500 }
      - { series: cladding_propagation_stalled_watches, values: 0x1500 }
      - { series: cladding_store_full, values: 0x1500 }
      - { series: 'cladding_async_backlog{tenant="a"}', values: 900x1500 }
      - { series: 'cladding_async_oldest_call_age_seconds{tenant="a"}', values: 300x1500 }
      - { series: 'cladding_async_dead_letters{tenant="a"}', values: 1500-1x1500 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 25h, exp_samples: [] }

  - name: everything goes wrong at once
    interval: 1m
    input_series:
      - { series: 'cladding_ready{component="router"}', values: 0x1500 }
      - { series: cladding_accepting_unsigned, values: 1x1500 }
      - { series: 'cladding_pods_accepting_unsigned{tenant="a"}', values: 2x1500 }
      - { series: cladding_open_windows, values: 1x1500 }
      - { series: 'cladding_auth_failures_total{service="router", reason="stale"}', values: 0+1x1500 }
      - { series: 'cladding_tenants_not_ready{tenant="a", reason="NotLabelled"}', values: 1x1500 }
      - { series: 'fission_invocation_failures_total{reason="dial_error"}', values: 0+1x1500 }
      - series: 'fission_function_cold_start_errors_total{function_namespace="a", function_name="f"}'
        values: 0+1x1500
      - { series: 'cladding_requests_over_budget_total{tenant="a", budget="b"}', values: 0+1x1500 }
      - { series: 'cladding_prune_rounds_total{result="failed"}', values: 0x60 1x60 2x60 3x60 4x1300 }
      - { series: 'cladding_propagation_links{state="NotGranted"}', values: 1x1500 }
      - { series: cladding_propagation_stalled_watches, values: 1x1500 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: [] }
      - expr: group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="CladdingAcceptsUnsigned"}', value: 1 }
          - { labels: '{alertname="CladdingPodsAcceptUnsigned"}', value: 1 }
          - { labels: '{alertname="CladdingAuthFailures"}', value: 1 }
          - { labels: '{alertname="CladdingComponentDown"}', value: 1 }
          - { labels: '{alertname="CladdingCallsFail"}', value: 1 }
          - { labels: '{alertname="CladdingTenantNotReady"}', value: 1 }
          - { labels: '{alertname="CladdingStartsFail"}', value: 1 }
          - { labels: '{alertname="CladdingTenantOverBudget"}', value: 1 }
          - { labels: '{alertname="CladdingPruningFails"}', value: 1 }
          - { labels: '{alertname="CladdingLinksBlocked"}', value: 1 }
          - { labels: '{alertname="CladdingPropagationStalled"}', value: 1 }
      - expr: count(ALERTS{alertname="CladdingWindowsOpen", alertstate="firing"})
        eval_time: 25h
        exp_samples: [{ labels: "{}", value: 1 }]
    alert_rule_test:
      - alertname: CladdingStartsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, function_namespace: a, function_name: f }
            exp_annotations:
              summary: A function's pods keep failing to start.
              description: Run "clad doctor -n a f" to find the cause.

  - name: one component of the four is missing
    interval: 1m
    input_series:
      - { series: 'cladding_ready{component="router"}', values: 1x10 }
      - { series: 'cladding_ready{component="executor"}', values: 1x10 }
      - { series: 'cladding_ready{component="tenantcontroller"}', values: 1x10 }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CladdingComponentDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: the state store is full, and a tenant's calls wait and fail
    interval: 1m
    input_series:
      - { series: cladding_store_full, values: 1x30 }
      - { series: 'fission_invocation_failures_total{reason="store_unavailable"}', values: 0+9x30 }
      - { series: 'cladding_async_backlog{tenant="a"}', values: 60000x30 }
      - { series: 'cladding_async_oldest_call_age_seconds{tenant="a"}', values: 3700+60x30 }
      - { series: 'cladding_async_dead_letters{tenant="a"}', values: 0+1x30 }
    promql_expr_test:
      - expr: group by (alertname) (ALERTS{alertstate="firing", alertname=~"Cladding(Store|Async|Dead).*"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CladdingStoreFull"}', value: 1 }
          - { labels: '{alertname="CladdingStoreUnavailable"}', value: 1 }
          - { labels: '{alertname="CladdingAsyncBacklogLarge"}', value: 1 }
          - { labels: '{alertname="CladdingAsyncCallsWait"}', value: 1 }
          - { labels: '{alertname="CladdingDeadLetters"}', value: 1 }
