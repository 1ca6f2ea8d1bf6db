kind: ArchiveUploadSpec
name: code
include: ["*.js"]
---
apiVersion: fission.io/v1
kind: Environment
metadata: { name: node }
spec:
  version: 3
  runtime:
    image: node-env
    container: { name: node, env: [{ name: MODE, value: fast }] }
---
- apiVersion: fission.io/v1
  kind: Package
  metadata: { name: cart }
  spec:
    environment: &env { name: node }
    deployment: { type: url, url: "archive://code" }
- apiVersion: fission.io/v1
  kind: Function
  metadata:
    name: cart
    labels: { team: shop }
  spec:
    environment: *env
    package: { packageref: { name: cart } }
    secrets: [{ name: db }]
    resources: { limits: { cpu: 1 } }
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: { name: cart }
spec:
  relativeurl: /cart/{id}
  methods: [GET]
  functionref: { type: name, name: cart }
