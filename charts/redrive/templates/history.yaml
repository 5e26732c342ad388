{{- /* Tells the command line where the operator is, and lets every user reach it through the API server. The history's routes
check each caller's own rights. */}}
{{- $history := .Values.history | default dict }}
{{- if and $history.secretName (dig "announce" true $history) }}
{{- $name := printf "%s:history" (include "redrive.globalName" .) }}
{{- $labels := include "redrive.labels" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s.%s" (include "redrive.name" .) .Release.Namespace | quote }}
  namespace: kube-public
  labels: {{ merge (dict "redrive.dev/history" "true") $labels | toJson }}
data:
  namespace: {{ quote .Release.Namespace }}
  name: {{ include "redrive.name" . | quote }}
  namespaces: {{ join " " .Values.namespaces | quote }}
{{- $find := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list") }}
{{- $reach := dict "apiGroups" (list "") "resources" (list "services/proxy") "resourceNames" (list (printf "%s:http" (include "redrive.name" .))) "verbs" (list "get") }}
{{- range $namespace, $rule := dict "kube-public" $find .Release.Namespace $reach }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ dict "name" $name "namespace" $namespace "labels" $labels | toJson }}
rules: [{{ toJson $rule }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ dict "name" $name "namespace" $namespace "labels" $labels | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
{{- end }}
{{- end }}
