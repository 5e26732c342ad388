{{- /* Kubernetes folds view into edit, and edit into admin. Nobody but the operator gets to write status. */}}
{{- if .Values.rbac.aggregate }}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "{{ include "redrive.globalName" $ }}:{{ $role }}"
  labels:
    {{- include "redrive.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [redrive.dev], resources: [executions, executiontemplates, packreconciles, steppolicies, webhooks], verbs: {{ toJson $verbs }}}
{{- end }}
{{- end }}
