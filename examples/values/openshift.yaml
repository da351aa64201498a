# OpenShift, under the restricted-v2 SCC. Rendered and validated by the tests, but never run there.
architecture: amd64
defaults:
  outputUri: pvc://models/runs # ReadWriteMany, for jobs with several workers
  podPatches:
    - template:
        spec:
          securityContext: {fsGroup: null} # the SCC picks one from the project's range
