# Azure Kubernetes Service with InfiniBand. Rendered and validated by the tests, but never run on AKS.
# Needs NVIDIA's GPU Operator, and its Network Operator with an RDMA device plugin.
# IPC_LOCK is outside the baseline Pod Security Standard, so the jobs' namespaces must allow it.
architecture: amd64
gpuLabel: node.kubernetes.io/instance-type # compute.gpuType: Standard_ND96isr_H100_v5
defaults:
  outputUri: az://models/runs
  serviceAccountName: trainer # federated with a Storage Blob Data Contributor identity
  env: [{name: AZURE_STORAGE_ACCOUNT, value: mystorageaccount}]
  podPatches:
    - roles: [head, worker]
      template:
        metadata:
          labels: {azure.workload.identity/use: "true"}
    # For every worker. If some jobs run without InfiniBand, move this to the others' pod.patches.
    - roles: [worker]
      template:
        spec:
          terminationGracePeriodSeconds: 300
          tolerations: [{key: sku, value: gpu, effect: NoSchedule}]
          containers:
            - name: ray
              resources:
                limits: {rdma/ib: 8}
              securityContext:
                capabilities: {add: [IPC_LOCK]}
