# Build from the repository's root: docker build -f trainer_image/Dockerfile --build-arg VARIANT=cuda .
# KubeRay needs bash in the image, and python and ray on its PATH.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /src

# cpu, cuda (CUDA 13, for NVIDIA driver 580 or later), cuda12 (driver 525 or later) or cuda-vllm.
# torch's CUDA wheel brings its own CUDA libraries, so the base image needs none.
ARG VARIANT=cpu
# Where to get torch. Unset: torch's own index for cpu and cuda12, and pip's for cuda.
ARG TORCH_INDEX_URL=
COPY constraints.txt ./
# torchvision must be built for its torch. One that is not would break every import of transformers.
RUN if [ "$VARIANT" = cuda-vllm ]; then exit 0; fi; \
    if python -c "import torch" 2>/dev/null; then echo "Keeping the base image's torch"; \
        { pip install --quiet torchvision "$(pip list --format=freeze | grep '^torch==')" && python -c "import torchvision"; } 2>/dev/null \
        || { echo "No torchvision fits it, and some processors of images need one"; pip uninstall --quiet --yes torchvision; }; \
    elif [ -n "$TORCH_INDEX_URL" ]; then \
        pip install --quiet --no-deps -c constraints.txt --index-url "$TORCH_INDEX_URL" torch torchvision \
        && pip install --quiet -c constraints.txt --extra-index-url "$TORCH_INDEX_URL" torch torchvision; \
    elif [ "$VARIANT" != cuda ]; then \
        backend=$([ "$VARIANT" = cuda12 ] && echo cu126 || echo cpu) && pip install --quiet uv \
        && uv pip install --system --no-cache --compile-bytecode --torch-backend "$backend" -c constraints.txt torch torchvision \
        && pip uninstall --quiet --yes uv; \
    else pip install --quiet -c constraints.txt torch torchvision; fi \
    && found=$(python -c "import torch; print(f'cuda{torch.version.cuda}' if torch.version.cuda else 'cpu')") \
    && case "$found" in "$VARIANT"*) ;; *) echo "VARIANT is $VARIANT, but torch is for $found"; false;; esac

# torch.compile and vLLM build launchers for their kernels as a job starts. NCCL uses InfiniBand
# only if it finds libibverbs.
RUN if [ "$VARIANT" != cpu ]; then \
        apt-get -qq update && apt-get -qq install --no-install-recommends g++ libibverbs1 ibverbs-providers \
        && rm -rf /var/lib/apt/lists/*; fi

# vLLM sets the versions of torch and transformers. Its transformers is older than training needs,
# so that variant is for inference alone.
# Ray and torch need a user that has a name.
COPY pyproject.toml scripts/requirements.py ./
RUN if [ "$VARIANT" = cuda-vllm ]; then \
        { python requirements.py vllm; echo 'vllm==0.34.0'; } >requirements.txt && : >pins.txt; \
    else python requirements.py trainer deepspeed qlora mlflow wandb >all.txt \
        && grep -v '^torchvision' all.txt >requirements.txt \
        && { grep -vE '^torch(vision)?==' constraints.txt; pip list --format=freeze | grep '^torch=='; } >pins.txt; fi \
    && pip install --quiet -c pins.txt -r requirements.txt \
    && useradd --uid 1000 --home-dir /tmp --no-create-home tunewright

COPY . .
# A conda base has a later libstdc++ for its torch. It must win even if a wheel is imported first.
RUN pip install --quiet --no-deps . \
    && own=$(python -c "import sys; print(sys.prefix)")/lib/libstdc++.so.6 \
    && if [ -e "$own" ]; then cp -L "$own" /usr/local/lib/ && ldconfig; fi \
    && python -c "import pyarrow, ray, tunewright_trainer.jobs.finetune, tunewright_trainer.jobs.inference"

ENV RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_PROGRESS_BARS=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility BASH_ENV=/src/trainer_image/submitter-env.sh \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /tmp
CMD ["tunewright", "--help"]
