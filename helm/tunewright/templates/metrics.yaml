apiVersion: v1
kind: Service
metadata: # Service names have stricter rules than release names
  name: {{ regexReplaceAll "^[^a-z]+" (include "tunewright.name" .) "" | replace "." "-" }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tunewright.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "tunewright.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: health}
{{- $monitor := (.Values.metrics | default dict).serviceMonitor | default dict }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tunewright.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ merge dict ($monitor.labels | default dict) (include "tunewright.labels" . | fromYaml) | toJson }}
spec:
  selector:
    matchLabels: {{- include "tunewright.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval | default "30s" }}
      honorLabels: true # otherwise the namespace label is overwritten with the operator's
{{- end }}
