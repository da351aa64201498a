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
  cudaVariant: cuda # cuda needs NVIDIA driver 580 or later; cuda12 needs 525 or later

# The architecture that the images were built for, such as amd64. Empty: pods run on any node.
architecture: ""

# Defaults for every job. Secrets, ConfigMaps and PVCs must be in the job's namespace.
defaults:
  outputUri: "" # for jobs without output.uri: s3://, gs://, az:// or pvc://claim/path
  env: [] # as in a pod; a variable in the job's pod.env takes precedence
  envFrom: []
  imagePullSecrets: []
  serviceAccountName: "" # for jobs without pod.serviceAccountName. Empty: each gets its own
  podPatches: [] # as a job's pod.patches, and applied before them

# Never contact the Hugging Face Hub. Hub models must then be in the model cache.
offline: false

# A PVC that all jobs share as their Hub cache, so that each model is downloaded once.
modelCache:
  claimName: ""
  readOnly: false # needs offline, since a download writes to the cache

# Shell-style patterns for what a job may name, patches included. An empty list forbids all.
allowed:
  images: ["*"]
  serviceAccounts: ["*"] # name, or namespace/name
  endpoints: ["*"] # of models, baselines, judges and graders, such as https://api.openai.com
  imageHosts: ["*"] # that a job may list in data.images.allowHosts, such as *.example.com

# The node label that compute.gpuType selects on.
gpuLabel: nvidia.com/gpu.product

# Ray's token auth. auto: on if the RayJob CRD has authOptions (KubeRay 1.5.1 and later).
rayAuth: auto # auto | token | disabled

# Each job's NetworkPolicy allows KubeRay's pods from this namespace. Empty: from any.
kuberayNamespace: ""

networkPolicy:
  enabled: true
  extraIngress: [] # more ingress rules for job pods, for example for Prometheus

# SidecarMode is for the KAI scheduler. It does not pass restricted Pod Security.
submissionMode: K8sJobMode # K8sJobMode | SidecarMode

rbac:
  # Add the three kinds to the ClusterRoles view, edit and admin. auto: unless namespaces is set.
  aggregate: auto # auto | true | false

metrics:
  serviceMonitor:
    enabled: false # needs the Prometheus Operator
    labels: {} # labels that match your Prometheus's serviceMonitorSelector
    interval: 30s

crds:
  install: true # false if you apply crds/ yourself
