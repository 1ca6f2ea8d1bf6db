# For a new install: tenants come and go with no restart, each behind a NetworkPolicy, and only in namespaces that an
# administrator has opened. The components on a request's path have two replicas.
tenancy:
  mode: dynamic
  requireNamespaceLabel: true
networkPolicy:
  enabled: true
router:
  replicas: 2
executor:
  replicas: 2
