{{- define "tunewright.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") }}
{{- end }}

{{- define "tunewright.selector" -}}
app.kubernetes.io/name: tunewright
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "tunewright.labels" -}}
{{ include "tunewright.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tunewright.metadata" -}}
name: {{ include "tunewright.name" . }}
namespace: {{ .Release.Namespace }}
labels: {{- include "tunewright.labels" . | nindent 2 }}
{{- end }}

{{/*
The operator's Settings, as JSON. `helm upgrade --reuse-values` leaves out the values that an
earlier release lacked, so each of those has a fallback.
*/}}
{{- define "tunewright.settings" -}}
{{- $image := .Values.trainer.image }}
{{- $name := printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) }}
{{- $cache := .Values.modelCache | default dict }}
{{- dict
  "cpuImage" (printf "%s-cpu" $name)
  "cudaImage" (printf "%s-%s" $name (.Values.trainer.cudaVariant | default "cuda"))
  "imagePullPolicy" $image.pullPolicy
  "imagePullSecrets" (.Values.defaults.imagePullSecrets | default list)
  "env" (.Values.defaults.env | default list)
  "envFrom" (.Values.defaults.envFrom | default list)
  "serviceAccountName" (.Values.defaults.serviceAccountName | default nil)
  "podPatches" (.Values.defaults.podPatches | default list)
  "architecture" (.Values.architecture | default nil)
  "networkPolicy" (.Values.networkPolicy | default dict)
  "submissionMode" (.Values.submissionMode | default "K8sJobMode")
  "offline" (.Values.offline | default false)
  "modelCache" (ternary nil $cache (empty $cache.claimName))
  "allowed" (.Values.allowed | default dict)
  "namespaces" (.Values.namespaces | default list)
  "leaseSeconds" (.Values.operator.leaseSeconds | default 30)
  "resyncSeconds" (.Values.operator.resyncSeconds | default 60)
  "logFormat" (.Values.operator.logFormat | default "json")
  "outputUri" (.Values.defaults.outputUri | default nil)
  "gpuLabel" .Values.gpuLabel
  "rayAuth" .Values.rayAuth
  "kuberayNamespace" (.Values.kuberayNamespace | default nil)
  | toJson }}
{{- end }}
