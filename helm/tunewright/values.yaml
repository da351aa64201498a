operator:
  image:
    repository: tunewright-operator
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

trainer:
  image: # a job gets <repository>:<tag>-cpu; -cuda if it asks for GPUs; -cuda-vllm for vLLM
    repository: tunewright-trainer
    tag: "" # empty: the chart's appVersion
    pullPolicy: IfNotPresent

defaults:
  outputUri: "" # for jobs without output.uri: s3://, gs:// or pvc://claim/path

# The node label that compute.gpuType selects on.
gpuLabel: nvidia.com/gpu.product

# Ray's token auth. auto: on if the RayJob CRD has authOptions (KubeRay 1.5.1 and later).
rayAuth: auto # auto | token | disabled

# Each job's NetworkPolicy admits KubeRay's pods from this namespace. Empty: from any.
kuberayNamespace: ""

crds:
  install: true # false if you apply crds/ yourself
