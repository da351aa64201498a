apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tunewright.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tunewright.selector" . | nindent 6 }}
