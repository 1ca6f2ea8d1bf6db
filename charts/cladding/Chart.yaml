apiVersion: v2
name: cladding
description: Serverless functions for many teams on one Kubernetes cluster, behind Fission's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
