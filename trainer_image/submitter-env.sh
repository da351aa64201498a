# Bash reads this first, through BASH_ENV. It acts only in a container that submits a Ray job.
# In SidecarMode, KubeRay makes that container, and nothing else can configure it.
if [[ -n ${RAY_JOB_SUBMISSION_ID:-} ]]; then
  # KubeRay sets the mode only if the cluster has a token, and Ray's client would then demand one.
  export RAY_AUTH_MODE=${RAY_AUTH_MODE:-disabled}
  # KubeRay 1.5 waits for the head with `wget ... URL`.
  command -v wget >/dev/null || wget() {
    python -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[-1], timeout=10).read())' "$@" 2>/dev/null
  }
fi
