# A cluster for trying Tunewright and for `make e2e`. It has one node, so that a ReadWriteOnce
# claim serves every pod of a job.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: tunewright
nodes:
  - role: control-plane
