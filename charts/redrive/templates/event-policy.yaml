{{- /* Makes event.by trustworthy. The CRD forbids editing an event, so only those with a new id need a look. */}}
{{- $values := .Values.eventPolicy | default dict }}
{{- if dig "enabled" true $values }}
{{- $name := printf "event-senders.%s.%s" (include "redrive.name" .) .Release.Namespace }}
{{- $operator := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "redrive.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [redrive.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [executions]}
  matchConditions:
    - name: not-trusted
      expression: {{ printf "!(request.userInfo.username in %s)" (prepend ($values.trustedUsers | default list) $operator | toJson) | quote }}
  variables:
    # The ids of the events that are said to be from someone else, after the request and before it.
    - name: after
      expression: object.?spec.?events.orValue([]).map(e, has(e.by) && e.by != request.userInfo.username, e.id)
    - name: before
      expression: >-
        oldObject == null ? [] : oldObject.?spec.?events.orValue([]).map(e, has(e.by) && e.by != request.userInfo.username, e.id)
  validations:
    # sets.contains costs the product of the lengths. With 1,000 events that is within the limit only if one has gone.
    - expression: variables.after == variables.before || sets.contains(variables.before, variables.after)
      messageExpression: >-
        'spec.events: the "by" of a new event must be your own name, ' + request.userInfo.username + ', or be left out'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "redrive.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
  {{- with .Values.namespaces }}
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
  {{- end }}
{{- end }}
