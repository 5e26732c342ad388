{{- /* Templates, so that an upgrade changes them; read as a file, because their descriptions hold braces. */}}
{{- if .Values.crds.install }}
{{- range $text := .Files.Get "files/crds.yaml" | splitList "---\n" | compact }}
{{- $crd := fromYaml $text }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
