# The Secret platform/db is shared with three teams. Cladding copies its data to a target Secret only while
# the source names that target and the target names the source.
apiVersion: v1
kind: Secret
metadata:
  name: db
  namespace: platform
  annotations:
    to.propagation.crossplane.io/team-a: team-a/db
    to.propagation.crossplane.io/team-b: team-b/db
    to.propagation.crossplane.io/team-c: team-c/db
stringData:
  user: shop
  password: example-only
---
apiVersion: v1
kind: Secret
metadata:
  name: db
  namespace: team-a
  annotations:
    from.propagation.crossplane.io/namespace: platform
    from.propagation.crossplane.io/name: db
---
apiVersion: v1
kind: Secret
metadata:
  name: db
  namespace: team-b
  annotations:
    from.propagation.crossplane.io/namespace: platform
    from.propagation.crossplane.io/name: db
---
# This Secret stays empty until team-c becomes a tenant.
apiVersion: v1
kind: Secret
metadata:
  name: db
  namespace: team-c
  annotations:
    from.propagation.crossplane.io/namespace: platform
    from.propagation.crossplane.io/name: db
