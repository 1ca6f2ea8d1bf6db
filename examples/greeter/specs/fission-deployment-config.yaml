# The name and the uid mark what these specs own in a cluster. Keep both, and give a copy a uid of its own.
apiVersion: fission.io/v1
kind: DeploymentConfig
name: greeter
uid: 3c1d6f0e-52b7-4a8e-9f44-7be0a1d9c265
