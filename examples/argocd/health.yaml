# Argo CD health checks for Tunewright's resources:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd/health.yaml
# With Argo CD's own chart, put these three keys under configs.cm.
data:
  resource.customizations.health.tunewright.dev_FineTuneJob: &health |
    local status = obj.status or {}
    if status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for the operator to read the spec." }
    end
    local health = { Succeeded = "Healthy", Failed = "Degraded", Suspended = "Suspended" }
    return {
      status = health[status.phase] or "Progressing",
      message = (status.reason or status.phase) .. ": " .. (status.message or ""),
    }
  resource.customizations.health.tunewright.dev_HyperSweep: *health
  resource.customizations.health.tunewright.dev_BatchInference: *health
