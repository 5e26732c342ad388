apiVersion: v2
name: redrive
description: An operator for work that must finish, or else stop costing anything and say why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [operator, workflow]
