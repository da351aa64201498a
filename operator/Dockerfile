# Build from the repository's root: docker build -f operator/Dockerfile .
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /src

COPY pyproject.toml constraints.txt scripts/requirements.py ./
RUN python requirements.py operator >requirements.txt \
    && pip install --quiet -c constraints.txt -r requirements.txt \
    && useradd --uid 1000 --home-dir /tmp --no-create-home tunewright

COPY . .
RUN pip install --quiet --no-deps .

USER 1000
WORKDIR /tmp
CMD ["python", "-m", "tunewright_operator"]
