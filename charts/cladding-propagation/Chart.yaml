apiVersion: v2
name: cladding-propagation
description: Keeps Secrets in step across namespaces where both sides consent, by name, so links survive a restore
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
