# Amazon EKS with EFA. Rendered and validated by the tests, but never run on EKS.
# Needs the NVIDIA and EFA device plugins, and a trainer image whose BASE_IMAGE has AWS's libfabric
# and aws-ofi-nccl. Without those two, NCCL falls back to TCP.
architecture: amd64
gpuLabel: node.kubernetes.io/instance-type # compute.gpuType: p4d.24xlarge
defaults:
  outputUri: s3://models/runs
  serviceAccountName: trainer # with a Pod Identity association or an IRSA role
  podPatches:
    # For every worker. If some jobs run on nodes without EFA, move this to the others' pod.patches.
    - roles: [worker]
      template:
        spec:
          terminationGracePeriodSeconds: 110 # a Spot instance gives two minutes' notice
          tolerations: [{key: vpc.amazonaws.com/efa, operator: Exists}]
          containers:
            - name: ray
              env: [{name: FI_PROVIDER, value: efa}]
              resources:
                limits: {vpc.amazonaws.com/efa: 4, hugepages-2Mi: 5120Mi} # all of a p4d's
