standIn:
  # 1.26 or 1.27. When empty, it is 1.26 if imageTag says so.
  version: ""

repository: localhost
image: fission/fission-bundle
imageTag: v1.27.0
pullPolicy: IfNotPresent
fetcher:
  image: fission/fetcher
  imageTag: v1.27.0

defaultNamespace: default
additionalFissionNamespaces: []
functionNamespace: ""
builderNamespace: ""
createNamespace: true
disableOwnerReference: false
tenancy:
  mode: static

routerServiceType: LoadBalancer
routerPort: 31314

internalAuth:
  enabled: true
  secret: ""
  oldSecret: ""

persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""
  accessMode: ReadWriteOnce
  size: 8Gi
