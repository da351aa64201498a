# Pushing the tag v<version> publishes that version. The repository needs the variable REGISTRY,
# such as registry.example.com/ml/, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the wheel and the chart
        run: |
          [[ $REGISTRY == */ ]] || { echo "Set the variable REGISTRY, with a trailing slash."; exit 1; }
          make dist
          test -f "dist/tunewright-${GITHUB_REF_NAME#v}.tgz" ||
            { echo "The tag is not the version in pyproject.toml."; exit 1; }
      - name: Make room for the CUDA images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build and push the images and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          make push
          docker system prune --all --force
          make push VARIANTS=cuda12
          .venv/tools/bin/helm push dist/tunewright-*.tgz "oci://${REGISTRY}charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
