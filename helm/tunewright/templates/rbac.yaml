{{- $name := include "tunewright.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tunewright.labels" . | nindent 4 }}
---
# No right to Secrets, to write a spec or a pod, or to delete anything but a RayJob.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "tunewright.labels" . | nindent 4 }}
rules:
  - apiGroups: [tunewright.dev]
    resources: [finetunejobs, hypersweeps, batchinferences]
    verbs: [get, list, watch]
  - apiGroups: [tunewright.dev]
    resources: [finetunejobs/status, hypersweeps/status, batchinferences/status]
    verbs: [update]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [ray.io] # with pods: why a job does not start, or why it died
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""] # run documents and reports; a job's Role can grant only what is held here
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [get, create]
  - apiGroups: [rbac.authorization.k8s.io] # patch: pod.serviceAccountName can change
    resources: [rolebindings]
    verbs: [get, create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io] # to notice KubeRay being installed later
    resources: [customresourcedefinitions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "tunewright.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
