# Serves a merged or fully fine-tuned model from publish.uri with Ray Serve, as "support".
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: support
spec:
  serveConfigV2: |
    applications:
      - name: support
        import_path: ray.serve.llm:build_openai_app
        args:
          llm_configs:
            - model_loading_config:
                model_id: support
                model_source:
                  bucket_uri: s3://models/production/support/v3
  rayClusterConfig:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray-llm:2.61.0-py312-cu130
              envFrom: [{secretRef: {name: s3}}]
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {nvidia.com/gpu: 1, cpu: 8, memory: 32Gi}
