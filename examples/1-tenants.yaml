# A tenant is a namespace that an administrator has labelled, and a FissionTenant.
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
# Not a tenant yet. The README makes it one.
apiVersion: v1
kind: Namespace
metadata:
  name: team-c
---
# Not a tenant either. It only shares a Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: platform
