{{- /* Both lead to the port that serves only webhooks and callbacks, since no portable path rule can pick those out. */}}
{{- with include "redrive.publicPort" . }}
{{- $port := int . }}
{{- $url := urlParse $.Values.publicUrl }}
{{- if or (not $url.hostname) (trimSuffix "/" $url.path) }}
{{- fail "publicUrl: an Ingress or an HTTPRoute needs one with a host and no path, like https://hooks.example.com" }}
{{- end }}
{{- if has $port (list (int $.Values.ports.http) (int $.Values.ports.metrics)) }}
{{- fail "ports: public must differ from http and metrics" }}
{{- end }}
{{- $ingress := $.Values.ingress | default dict }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "redrive.metadata" $ | nindent 2 }}
  annotations: {{ $ingress.annotations | default dict | toJson }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $url.hostname }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $url.hostname }}
      http:
        paths:
          - path: /v1/namespaces
            pathType: Prefix
            backend:
              service: {name: {{ include "redrive.name" $ }}, port: {number: {{ $port }}}}
{{- end }}
{{- $route := $.Values.httpRoute | default dict }}
{{- if $route.enabled }}
{{- if not $route.parentRefs }}
{{- fail "httpRoute.parentRefs: name the Gateway, like [{name: public, namespace: gateways}]" }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "redrive.metadata" $ | nindent 2 }}
  annotations: {{ $route.annotations | default dict | toJson }}
spec:
  parentRefs: {{ toJson $route.parentRefs }}
  hostnames: [{{ quote $url.hostname }}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /v1/namespaces}}]
      backendRefs: [{name: {{ include "redrive.name" $ }}, port: {{ $port }}}]
{{- end }}
{{- end }}
