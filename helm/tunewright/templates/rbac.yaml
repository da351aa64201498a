{{- $name := include "tunewright.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tunewright.metadata" . | nindent 2 }}

{{- define "tunewright.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{- .metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ (fromYaml .metadata).name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tunewright.name" .root }}
    namespace: {{ .root.Release.Namespace }}
{{- end }}

{{- $labels := include "tunewright.labels" . | fromYaml }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" $labels }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
# No permission to read Secrets, or to write specs or pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [tunewright.dev] # delete: runPolicy.ttlSecondsAfterFinished
    resources: [finetunejobs, hypersweeps, batchinferences]
    verbs: [get, list, watch, delete]
  - apiGroups: [tunewright.dev]
    resources: [finetunejobs/status, hypersweeps/status, batchinferences/status]
    verbs: [update]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [ray.io] # read, like pods, to explain why a job is pending or crashed
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""] # resolved specs and reports; a job's Role can grant only these verbs
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""] # this and the next three kinds are deleted when their job finishes
    resources: [serviceaccounts]
    verbs: [get, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [get, create, delete]
  - apiGroups: [rbac.authorization.k8s.io] # patch: pod.serviceAccountName can change
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io] # patch: the chart's values can change between attempts
    resources: [networkpolicies]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if not $namespace }}
  - apiGroups: [apiextensions.k8s.io] # to notice KubeRay being installed later
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  {{- end }}
{{- include "tunewright.binding" (dict "root" $ "kind" $kind "metadata" (toYaml $metadata)) }}
{{- end }}

{{- $metadata := dict "name" (printf "%s-lease" $name) "namespace" .Release.Namespace "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io] # create cannot be restricted by resourceNames
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
{{- include "tunewright.binding" (dict "root" $ "kind" "Role" "metadata" (toYaml $metadata)) }}
