apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tunewright.metadata" . | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 2 .Values.operator }}
  strategy:
    type: Recreate # 0.1.0 has no leader election, and jobs keep running during a restart
  selector:
    matchLabels: {{- include "tunewright.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tunewright.labels" . | nindent 8 }}
    spec:
      {{- $operator := .Values.operator }}
      serviceAccountName: {{ include "tunewright.name" . }}
      imagePullSecrets: {{ toJson $operator.imagePullSecrets }}
      {{- $architecture := ternary dict (dict "kubernetes.io/arch" .Values.architecture) (empty .Values.architecture) }}
      nodeSelector: {{ merge dict ($operator.nodeSelector | default dict) $architecture | toJson }}
      tolerations: {{ toJson $operator.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tunewright.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "{{ $operator.image.repository }}:{{ $operator.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          env:
            - name: TUNEWRIGHT_SETTINGS # the kubelet would expand a $(NAME) that is meant for a job
              value: {{ include "tunewright.settings" . | replace "$" "\\u0024" | quote }}
            - name: TUNEWRIGHT_HEALTH_ENDPOINT
              value: http://:8080 # IPv4 and IPv6
            - name: TUNEWRIGHT_LEASE
              value: {{ .Release.Namespace }}/{{ include "tunewright.name" . }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - name: health
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe: # the cache is synced, or another replica is the leader
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe: # no watch is missing events, and no reconcile is stuck
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
