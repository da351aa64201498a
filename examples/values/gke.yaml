# Google Kubernetes Engine. Rendered and validated by the tests, but never run on GKE.
architecture: amd64
gpuLabel: cloud.google.com/gke-accelerator # compute.gpuType: nvidia-l4
trainer:
  cudaVariant: cuda12 # for node pools whose driver is older than 580
defaults:
  outputUri: gs://models/runs
  serviceAccountName: trainer # granted access to the bucket by Workload Identity Federation
  podPatches:
    - roles: [worker]
      template:
        spec:
          tolerations: [{key: cloud.google.com/gke-spot, operator: Exists}]
networkPolicy:
  extraIngress: # lets Managed Service for Prometheus read Ray's metrics
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gmp-system}}}]
      ports: [{port: 8080}]
