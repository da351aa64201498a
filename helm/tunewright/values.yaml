operator:
  image:
    repository: tunewright-operator
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  replicas: 2 # one works, and the others wait for its Lease
  leaseSeconds: 30 # how long they wait for one that has died
  resyncSeconds: 60 # how often everything is listed, to check on the watches; less often if that is slow
  logFormat: json # json | text
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The namespaces to serve, with a Role in each and no ClusterRole. They must exist. Empty: all.
namespaces: []

trainer:
  image: # a job gets <repository>:<tag>-cpu; -cuda if it asks for GPUs; -cuda-vllm for vLLM
    repository: tunewright-trainer
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent

# For every job. A Secret, ConfigMap or claim is looked for in the job's namespace.
defaults:
  outputUri: "" # for jobs without output.uri: s3://, gs:// or pvc://claim/path
  env: [] # as in a pod; a variable in the job's pod.env wins
  envFrom: []
  imagePullSecrets: []

# Never ask the Hub: a model named there must be in the model cache.
offline: false

# A claim that holds the Hub's cache for all jobs, so that a model is downloaded once.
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

# Each job's NetworkPolicy admits KubeRay's pods from this namespace. Empty: from any.
kuberayNamespace: ""

metrics:
  serviceMonitor:
    enabled: false # needs the Prometheus Operator
    labels: {} # those that your Prometheus selects
    interval: 30s

crds:
  install: true # false if you apply crds/ yourself
