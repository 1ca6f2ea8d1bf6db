apiVersion: fission.io/v1
kind: Environment
metadata:
  name: "my-project"
spec:
  version: 3
  poolsize: 1 # The most pods that wait for code.
  runtime:
    name: python
---
kind: ArchiveUploadSpec
name: code
include: ["*"]
exclude: [".*", /specs, /venv, __pycache__]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: "my-project"
spec:
  environment:
    name: "my-project"
  source:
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
    functionName: main.app # The module, and the app in it.
  versioning:
    mode: auto # Each deploy becomes a version, which "clad fn rollback" can return to.
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: "my-project"
spec:
  prefix: /my-project
  methods: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS]
  functionref:
    type: name
    name: "my-project"
