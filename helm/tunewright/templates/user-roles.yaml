{{- $aggregate := dig "aggregate" "auto" (.Values.rbac | default dict) | toString }}
{{- if or (eq $aggregate "true") (and (eq $aggregate "auto") (empty .Values.namespaces)) }}
{{- $verbs := dict
  "view" (list "get" "list" "watch")
  "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $allowed := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-jobs-{{ $role }}
  labels:
    {{- include "tunewright.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- if eq $role "view" }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [tunewright.dev]
    resources: [finetunejobs, hypersweeps, batchinferences]
    verbs: {{ toJson $allowed }}
  {{- if eq $role "view" }}
  - apiGroups: [ray.io] # tunewright logs and report read a job's RayJob
    resources: [rayjobs]
    verbs: {{ toJson $allowed }}
  {{- end }}
{{- end }}
{{- end }}
