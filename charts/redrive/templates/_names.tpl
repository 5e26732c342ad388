{{- define "redrive.name" -}}
{{- ternary .Release.Name (printf "%s-redrive" .Release.Name) (contains "redrive" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{/* For cluster-wide objects and those in other namespaces, where two releases of one name would collide. */}}
{{- define "redrive.globalName" -}}
{{ .Release.Namespace }}:{{ include "redrive.name" . }}
{{- end }}

{{- define "redrive.lease" -}}
{{ .Values.leaderElectLease | default (include "redrive.name" .) }}
{{- end }}

{{- define "redrive.callbackSecret" -}}
{{ .Values.callbackSecret | default (printf "%s-callbacks" (include "redrive.name" .)) }}
{{- end }}

{{- define "redrive.url" -}}
http://{{ include "redrive.name" . }}.{{ .Release.Namespace }}.svc:{{ int .Values.ports.http }}
{{- end }}

{{/* The port that serves only webhooks and callbacks, or nothing if nothing leads to it. */}}
{{- define "redrive.publicPort" -}}
{{- if or (.Values.ingress).enabled (.Values.httpRoute).enabled }}{{ .Values.ports.public | default 8081 | int }}{{ end -}}
{{- end }}

{{- define "redrive.selector" -}}
app.kubernetes.io/name: redrive
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "redrive.labels" -}}
{{ include "redrive.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "redrive.metadata" -}}
name: {{ include "redrive.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "redrive.labels" . | nindent 2 }}
{{- end }}

{{/* A quarter of the container's memory limit, unless the value says otherwise. The limit may be a plain number. */}}
{{- define "redrive.memoryBudget" -}}
{{- $limit := dig "limits" "memory" "1Gi" (.Values.resources | default dict) | default "1Gi" | toString -}}
{{- $unit := regexFind "[a-zA-Z]*$" $limit -}}
{{- $scale := get (dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776) $unit -}}
{{- $quarter := divf (mulf (trimSuffix $unit $limit) $scale) 4194304 | int -}}
{{ .Values.memoryBudget | default (printf "%dMi" (max 16 $quarter)) }}
{{- end }}
