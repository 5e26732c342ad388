{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite (include "redrive.metadata" . | fromYaml) (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "redrive.selector" . | nindent 6 }}
  endpoints:
    # Our label "namespace" is that of the work, and must not give way to the pod's.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- mergeOverwrite (include "redrive.metadata" . | fromYaml) (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- mergeOverwrite (include "redrive.metadata" . | fromYaml) (dict "labels" .Values.dashboard.labels) | toYaml | nindent 2 }}
data:
  redrive.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
