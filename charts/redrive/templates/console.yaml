{{- $console := .Values.console | default dict }}
{{- if $console.enabled }}
{{- $name := printf "%s-console" (include "redrive.name" .) }}
{{- /* Its own name keeps its pod out of the operator's Service, Deployment and ServiceMonitor. */}}
{{- $selector := dict "app.kubernetes.io/name" "redrive-console" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (deepCopy $selector) (include "redrive.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
# Nothing is bound to this account. The console acts with each visitor's token.
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  # The progress of a bulk action is in the memory of the pod that has started it.
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (deepCopy $labels) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - ui
            - --visitor-tokens
            - "--listen=[::]:8765"
            {{- with $console.publicUrl }}
            - {{ printf "--public-url=%s" . | quote }}
            {{- end }}
            {{- $history := .Values.history | default dict }}
            {{- /* Several releases each keep the history of their own namespaces, and are found by their announcements. */}}
            {{- if and $history.secretName (or (not .Values.namespaces) (not (dig "announce" true $history))) }}
            - --operator-url={{ include "redrive.url" . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8765}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ $console.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 8765, targetPort: http}
{{- end }}
