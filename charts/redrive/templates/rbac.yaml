{{- /* A role with these rules and its binding to the operator: in one namespace, or without one for the cluster. */}}
{{- define "redrive.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" (printf "%s:%s" (include "redrive.globalName" .root) .name) "labels" (include "redrive.labels" .root | fromYaml) }}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- include (printf "redrive.rules.%s" .name) .root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "redrive.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "redrive.rules.work" }}
- {apiGroups: [redrive.dev], resources: [executions], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [redrive.dev], resources: [packreconciles], verbs: [get, list, watch, patch]}
- {apiGroups: [redrive.dev], resources: [executiontemplates, steppolicies], verbs: [list, watch]}
- {apiGroups: [redrive.dev], resources: [webhooks], verbs: [get, list, watch]}
- apiGroups: [redrive.dev]
  resources: [executions/status, executiontemplates/status, packreconciles/status, steppolicies/status, webhooks/status]
  verbs: [patch]
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [""], resources: [secrets, resourcequotas, pods/log], verbs: [get]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}
{{- if dig "resourceSteps" true .Values.rbac }}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- end }}
{{- end }}

{{- define "redrive.rules.reviews" }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [executions.redrive.dev, executiontemplates.redrive.dev, packreconciles.redrive.dev, steppolicies.redrive.dev, webhooks.redrive.dev]
  verbs: [get]
{{- end }}

{{- define "redrive.rules.home" }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "redrive.callbackSecret" . | quote }}], verbs: [get]}
{{- with (.Values.history).secretName }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [get]}
{{- end }}
{{- if .Values.leaderElect }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "redrive.lease" . | quote }}], verbs: [get, update, delete]}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "redrive.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- include "redrive.grant" (dict "root" . "name" "reviews") }}
{{- range .Values.namespaces | default (list "") }}
{{- include "redrive.grant" (dict "root" $ "name" "work" "namespace" .) }}
{{- end }}
{{- include "redrive.grant" (dict "root" . "name" "home" "namespace" .Release.Namespace) }}
