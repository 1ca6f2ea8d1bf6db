# A tenant needs two things: a namespace with the label fission.io/enabled, and a FissionTenant that names it.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels:
    fission.io/enabled: "true"
---
apiVersion: fission.io/v1
kind: FissionTenant
metadata:
  name: team-a
spec:
  namespace: team-a
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b
  labels:
    fission.io/enabled: "true"
---
apiVersion: fission.io/v1
kind: FissionTenant
metadata:
  name: team-b
spec:
  namespace: team-b
---
# This namespace is not a tenant yet. The README's quick start makes it a tenant.
apiVersion: v1
kind: Namespace
metadata:
  name: team-c
---
# This namespace is not a tenant. It only holds the Secret that 2-database.yaml shares.
apiVersion: v1
kind: Namespace
metadata:
  name: platform
