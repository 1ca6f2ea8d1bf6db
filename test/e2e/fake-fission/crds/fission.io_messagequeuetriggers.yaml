apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: messagequeuetriggers.fission.io }
spec:
  group: fission.io
  scope: Namespaced
  names: { kind: MessageQueueTrigger, plural: messagequeuetriggers }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
