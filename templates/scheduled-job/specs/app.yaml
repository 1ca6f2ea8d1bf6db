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
include: [src/job.ts]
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
  functionTimeout: 300 # The longest time that a run may take, in seconds.
---
apiVersion: fission.io/v1
kind: TimeTrigger
metadata:
  name: "my-project"
spec:
  cron: "* * * * *" # Every minute. For 09:30 on weekdays, write "TZ=Europe/Berlin 30 9 * * mon-fri".
  functionref:
    type: name
    name: "my-project"
