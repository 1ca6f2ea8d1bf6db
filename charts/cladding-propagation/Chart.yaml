apiVersion: v2
name: cladding-propagation
description: Keeps Secrets in sync between namespaces whose owners both consent, and continues to work after a restore
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
