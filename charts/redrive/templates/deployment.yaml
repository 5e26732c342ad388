{{- if and (not .Values.leaderElect) (gt (int .Values.replicas) 1) }}
{{- fail "replicas: more than one needs leaderElect" }}
{{- end }}
{{- if eq (int .Values.ports.http) (int .Values.ports.metrics) }}
{{- fail "ports: http and metrics must differ" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "redrive.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if .Values.leaderElect }}
  # Spelt out, so that Helm owns these fields and can remove them for Recreate.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "redrive.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "redrive.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "redrive.name" . }}
      # A Service named redrive would otherwise fill the environment with REDRIVE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - "--listen=[::]:{{ int .Values.ports.http }}"
            - "--metrics-listen=[::]:{{ int .Values.ports.metrics }}"
            {{- with include "redrive.publicPort" . }}
            - "--public-listen=[::]:{{ . }}"
            {{- end }}
            - {{ printf "--public-url=%s" (.Values.publicUrl | default (include "redrive.url" .)) | quote }}
            - --callback-secret={{ include "redrive.callbackSecret" . }}
            - --max-noops={{ int .Values.maxNoops }}
            - --max-stall={{ .Values.maxStall }}
            - --poll-rate={{ int .Values.pollRate }}
            - --heal-interval={{ dig "healInterval" "10s" .Values.AsMap }}
            - --memory-budget={{ include "redrive.memoryBudget" . }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.leaderElect }}
            - --leader-elect
            - --leader-elect-lease={{ include "redrive.lease" . }}
            {{- end }}
            {{- with (.Values.history).secretName }}
            - --history-secret={{ . }}
            - --history-retention={{ dig "retention" "90d" $.Values.history }}
            {{- end }}
            {{- if .Values.ambientCredentials }}
            - --ambient-credentials
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range .Values.allowEgress }}
            - "--allow-egress={{ . }}"
            {{- end }}
            {{- range .Values.denyEgress }}
            - "--deny-egress={{ . }}"
            {{- end }}
            {{- with .Values.egressProxy }}
            - {{ printf "--egress-proxy=%s" . | quote }}
            {{- end }}
            {{- range .Values.noProxy }}
            - "--no-proxy={{ . }}"
            {{- end }}
          env: {{ toJson .Values.env }}
          ports:
            - {name: http, containerPort: {{ int .Values.ports.http }}}
            - {name: metrics, containerPort: {{ int .Values.ports.metrics }}}
            {{- with include "redrive.publicPort" . }}
            - {name: public, containerPort: {{ . }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: {{ toJson .Values.volumeMounts }}
      volumes: {{ toJson .Values.volumes }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "redrive.selector" . | nindent 20 }}
      {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "redrive.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "redrive.selector" . | nindent 6 }}
{{- end }}
