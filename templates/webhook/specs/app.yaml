apiVersion: fission.io/v1
kind: Environment
metadata:
  name: "my-project"
spec:
  version: 3
  poolsize: 1 # The most pods that wait for code.
  runtime:
    name: node
---
kind: ArchiveUploadSpec
name: code
bundle: true # clad bundles this file with everything that it imports.
include: [src/app.ts]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: "my-project"
spec:
  environment:
    name: "my-project"
  deployment:
    url: archive://code
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: "my-project"
spec:
  environment:
    name: "my-project"
  package:
    packageref:
      name: "my-project"
  versioning:
    mode: auto # Each deploy becomes a version, which "clad fn rollback" can return to.
  # The keys must not be in this project. Create the Secret in the namespace of the function:
  #   kubectl create secret generic my-project-signing-keys --from-literal current="$(openssl rand -hex 32)"
  secrets:
    - name: my-project-signing-keys
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: "my-project"
spec:
  relativeurl: /my-project
  methods: [POST]
  functionref:
    type: name
    name: "my-project"
