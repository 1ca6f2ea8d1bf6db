apiVersion: v2
name: fission-all
description: A fake Fission, for the takeover test
version: 1.27.0
appVersion: v1.27.0
