operator:
  image:
    repository: tunewright-operator
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  replicas: 2 # one is elected leader; the others are on standby
  leaseSeconds: 30 # how long a standby waits to replace a crashed leader
  resyncSeconds: 60 # interval of full relists that verify the watches; longer if listing is slow
  logFormat: json # json | text
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The namespaces to watch, with a Role in each and no ClusterRole. They must exist. Empty: all.
namespaces: []

trainer:
  image: # a job gets <repository>:<tag>-cpu; -cuda if it requests GPUs; -cuda-vllm for vLLM
    repository: tunewright-trainer
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent

# Defaults for every job. Secrets, ConfigMaps and PVCs must be in the job's namespace.
defaults:
  outputUri: "" # for jobs without output.uri: s3://, gs:// or pvc://claim/path
  env: [] # as in a pod; a variable in the job's pod.env takes precedence
  envFrom: []
  imagePullSecrets: []

# Never contact the Hugging Face Hub. Hub models must then be in the model cache.
offline: false

# A PVC that all jobs share as their Hub cache, so that each model is downloaded once.
modelCache:
  claimName: ""
  readOnly: false # needs offline, since a download writes to the cache

# Shell-style patterns for pod.image and pod.serviceAccountName. An empty list forbids the field.
allowed:
  images: ["*"]
  serviceAccounts: ["*"] # name, or namespace/name

# The node label that compute.gpuType selects on.
gpuLabel: nvidia.com/gpu.product

# Ray's token auth. auto: on if the RayJob CRD has authOptions (KubeRay 1.5.1 and later).
rayAuth: auto # auto | token | disabled

# Each job's NetworkPolicy allows KubeRay's pods from this namespace. Empty: from any.
kuberayNamespace: ""

metrics:
  serviceMonitor:
    enabled: false # needs the Prometheus Operator
    labels: {} # labels that match your Prometheus's serviceMonitorSelector
    interval: 30s

crds:
  install: true # false if you apply crds/ yourself
