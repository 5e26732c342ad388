apiVersion: v1
kind: Service
metadata:
  {{- include "redrive.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "redrive.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.ports.http }}, targetPort: http}
    - {name: metrics, port: {{ int .Values.ports.metrics }}, targetPort: metrics}
    {{- with include "redrive.publicPort" . }}
    - {name: public, port: {{ . }}, targetPort: public}
    {{- end }}
