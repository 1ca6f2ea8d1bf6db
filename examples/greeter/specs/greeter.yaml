# clad spec apply -n team-a --specdir examples/greeter/specs --wait --watch
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: greeter
spec:
  version: 3
  poolsize: 1
  runtime:
    name: node
---
kind: ArchiveUploadSpec
name: code
include: ["code/*"]
exclude: ["*.test.mjs"]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: greeter
spec:
  environment:
    name: greeter
  deployment:
    url: archive://code
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: greeter
spec:
  environment:
    name: greeter
  package:
    packageref:
      name: greeter
    functionName: greet.handler
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: greeter
spec:
  relativeurl: /greeter
  methods: [GET]
  functionref:
    type: name
    name: greeter
