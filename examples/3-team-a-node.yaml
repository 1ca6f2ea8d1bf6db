apiVersion: fission.io/v1
kind: Environment
metadata:
  name: node
  namespace: team-a
spec:
  version: 3
  poolsize: 2
  runtime:
    name: node
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
  namespace: team-a
spec:
  environment:
    name: node
  deployment:
    type: literal
    # the content of hello.js
    literal: Y29uc3QgeyByZWFkRmlsZSB9ID0gcmVxdWlyZSgibm9kZTpmcy9wcm9taXNlcyIpOwoKLy8gQSBmdW5jdGlvbidzIFNlY3JldHMgYXJlIGZpbGVzOiAvc2VjcmV0cy88bmFtZXNwYWNlPi88c2VjcmV0Pi88a2V5Pi4KY29uc3Qgc2VjcmV0cyA9IHByb2Nlc3MuZW52LlNFQ1JFVFNfRElSID8/ICIvc2VjcmV0cyI7Cgptb2R1bGUuZXhwb3J0cyA9IGFzeW5jICh7IHJlcXVlc3QgfSkgPT4gewogIGNvbnN0IHRlYW0gPSByZXF1ZXN0LmdldCgiWC1GaXNzaW9uLUZ1bmN0aW9uLU5hbWVzcGFjZSIpOwogIGNvbnN0IHVzZXIgPSBhd2FpdCByZWFkRmlsZShgJHtzZWNyZXRzfS8ke3RlYW19L2RiL3VzZXJgLCAidXRmOCIpLmNhdGNoKCgpID0+ICJ1bmtub3duIik7CiAgcmV0dXJuIHsgc3RhdHVzOiAyMDAsIGJvZHk6IGBIZWxsbyBmcm9tICR7dGVhbX0sIGluIE5vZGUuanMuIFRoZSBkYXRhYmFzZSB1c2VyIGlzICR7dXNlcn0uXG5gIH07Cn07Cg==
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
  namespace: team-a
spec:
  environment:
    name: node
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
  namespace: team-a
  labels:
    cladding.dev/example: "true"
spec:
  relativeurl: /team-a/hello
  methods: [GET]
  functionref:
    type: name
    name: hello
