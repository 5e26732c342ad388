# README.md describes each value.
image:
  repository: redrive
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2
leaderElect: true
leaderElectLease: ""
namespaces: []
publicUrl: ""
callbackSecret: ""
maxNoops: 225
maxStall: 30m
pollRate: 20
healInterval: 10s
memoryBudget: ""
allowEgress: []
denyEgress: []
egressProxy: ""
noProxy: []
ambientCredentials: false
logFormat: json
history:
  secretName: ""
  retention: 90d
  announce: true
console:
  enabled: false
  publicUrl: ""
  resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 1Gi}}
ports:
  http: 8080
  metrics: 9090
  public: 8081
ingress:
  enabled: false
  className: ""
  tlsSecret: ""
  annotations: {}
httpRoute:
  enabled: false
  parentRefs: []
  annotations: {}
env: []
crds:
  install: true
rbac:
  aggregate: true
  resourceSteps: true
eventPolicy:
  enabled: true
  trustedUsers: []
serviceAccount:
  annotations: {}
resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 1Gi}}
podDisruptionBudget:
  enabled: true
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
volumes: []
volumeMounts: []
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
