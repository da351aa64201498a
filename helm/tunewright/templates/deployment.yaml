apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tunewright.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tunewright.labels" . | nindent 4 }}
spec:
  replicas: 1 # there is no leader election; jobs run on while the operator is away
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "tunewright.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tunewright.labels" . | nindent 8 }}
    spec:
      {{- $operator := .Values.operator }}
      serviceAccountName: {{ include "tunewright.name" . }}
      imagePullSecrets: {{ toJson $operator.imagePullSecrets }}
      nodeSelector: {{ toJson $operator.nodeSelector }}
      tolerations: {{ toJson $operator.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "{{ $operator.image.repository }}:{{ $operator.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          env:
            - name: TUNEWRIGHT_SETTINGS
              value: {{ include "tunewright.settings" . | quote }}
            - name: TUNEWRIGHT_HEALTH_ENDPOINT
              value: http://0.0.0.0:8080/healthz
          ports:
            - name: health
              containerPort: 8080
          # The endpoint opens once every resource has been listed.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
