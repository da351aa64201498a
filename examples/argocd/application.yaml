# Runs every job in a folder of your repository. Apply health.yaml first, and give each job an
# output.runId, so that a restored cluster finds its results instead of training again.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: models
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ml/models.git
    targetRevision: main
    path: jobs
  destination:
    server: https://kubernetes.default.svc
    namespace: models
  syncPolicy:
    automated:
      prune: true # removing a job's file stops it; its stored results are kept
      selfHeal: true # so set runPolicy.suspend and retryToken in git, not with kubectl
    syncOptions:
      - CreateNamespace=true
      - SkipDryRunOnMissingResource=true # if Tunewright is installed in the same sync
