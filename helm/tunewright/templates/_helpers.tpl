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

{{/* The operator's Settings, as JSON. */}}
{{- define "tunewright.settings" -}}
{{- $image := .Values.trainer.image }}
{{- $name := printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) }}
{{- dict
  "cpuImage" (printf "%s-cpu" $name)
  "cudaImage" (printf "%s-cuda" $name)
  "imagePullPolicy" $image.pullPolicy
  "outputUri" (.Values.defaults.outputUri | default nil)
  "gpuLabel" .Values.gpuLabel
  "rayAuth" .Values.rayAuth
  "kuberayNamespace" (.Values.kuberayNamespace | default nil)
  | toJson }}
{{- end }}
