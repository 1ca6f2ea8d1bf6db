# The name and the uid mark the objects that these specs own in a cluster, so do not change them.
# If you copy this directory for another application, give the copy a new uid.
apiVersion: fission.io/v1
kind: DeploymentConfig
name: greeter
uid: 3c1d6f0e-52b7-4a8e-9f44-7be0a1d9c265
