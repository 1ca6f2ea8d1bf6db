apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
  namespace: team-b
spec:
  version: 3
  poolsize: 2
  runtime:
    name: python
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
  namespace: team-b
spec:
  environment:
    name: python
  deployment:
    type: literal
    # the content of hello.py
    literal: aW1wb3J0IG9zCmZyb20gcGF0aGxpYiBpbXBvcnQgUGF0aAoKZnJvbSBmbGFzayBpbXBvcnQgcmVxdWVzdAoKIyBBIGZ1bmN0aW9uJ3MgU2VjcmV0cyBhcmUgZmlsZXM6IC9zZWNyZXRzLzxuYW1lc3BhY2U+LzxzZWNyZXQ+LzxrZXk+LgpTRUNSRVRTID0gUGF0aChvcy5lbnZpcm9uLmdldCgiU0VDUkVUU19ESVIiLCAiL3NlY3JldHMiKSkKCgpkZWYgbWFpbigpOgogICAgdGVhbSA9IHJlcXVlc3QuaGVhZGVyc1siWC1GaXNzaW9uLUZ1bmN0aW9uLU5hbWVzcGFjZSJdCiAgICBmaWxlID0gU0VDUkVUUyAvIHRlYW0gLyAiZGIiIC8gInVzZXIiCiAgICB1c2VyID0gZmlsZS5yZWFkX3RleHQoKSBpZiBmaWxlLmV4aXN0cygpIGVsc2UgInVua25vd24iCiAgICByZXR1cm4gZiJIZWxsbyBmcm9tIHt0ZWFtfSwgaW4gUHl0aG9uLiBUaGUgZGF0YWJhc2UgdXNlciBpcyB7dXNlcn0uXG4iCg==
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
  namespace: team-b
spec:
  environment:
    name: python
  package:
    packageref:
      name: hello
  secrets:
    - name: db
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
  namespace: team-b
  labels:
    cladding.dev/example: "true"
spec:
  relativeurl: /team-b/hello
  methods: [GET]
  functionref:
    type: name
    name: hello
