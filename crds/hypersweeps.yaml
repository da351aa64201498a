# Generated from api/tunewright_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypersweeps.tunewright.dev
spec:
  group: tunewright.dev
  scope: Namespaced
  names:
    kind: HyperSweep
    plural: hypersweeps
    singular: hypersweep
    shortNames:
    - sweep
    - sweeps
    categories:
    - tunewright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: integer
      jsonPath: .status.progress.percent
    - name: Ended
      type: integer
      jsonPath: .status.progress.completed
    - name: Trials
      type: integer
      jsonPath: .status.trials.total
    - name: Best Eval Loss
      type: number
      jsonPath: .status.best.evalLoss
    - name: Score
      type: number
      jsonPath: .status.score
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Runs a hyperparameter search, and exports the best trial's verified model.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                x-kubernetes-validations:
                - rule: size(self) <= 63
                  message: the name is used as a label value; shorten it to 63 characters
          spec:
            type: object
            properties:
              compute:
                type: object
                properties:
                  workers:
                    type: integer
                    maximum: 1024
                    minimum: 1
                    description: 'The number of worker pods. Each runs one process per GPU, or one if
                      it has no GPU. Default: 1.'
                  gpusPerWorker:
                    type: integer
                    maximum: 64
                    minimum: 0
                    description: 'NVIDIA GPUs per worker. Default: 0.'
                  gpusPerModel:
                    type: integer
                    maximum: 64
                    minimum: 1
                    description: 'For a BatchInference: the GPUs of one worker that share a replica of
                      the model, by tensor parallelism under vllm and by layers under transformers. Default:
                      1.'
                  gpuType:
                    type: string
                    maxLength: 63
                    minLength: 1
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                      message: a label value must be letters and digits, with '-', '_' or '.' between
                        them
                    description: Run workers only on nodes whose GPU label (the chart's gpuLabel) has
                      this value.
                  gpuResource:
                    type: string
                    maxLength: 317
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/[a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)$')
                      message: write the resource with its domain, such as nvidia.com/mig-3g.40gb
                    description: 'The extended resource that gpusPerWorker counts, such as the MIG slice
                      nvidia.com/mig-3g.40gb. Unset: nvidia.com/gpu.'
                  cpu:
                    x-kubernetes-int-or-string: true
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*|[1-9][0-9]*m)$'')'
                      message: write a number of cores above zero, such as 4 or 500m
                    description: 'CPU cores per worker. Unset: 3 per GPU, or 2 without GPUs.'
                  memory:
                    type: string
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*)[MGT]i?)$')
                      message: write a size with its unit, such as 16Gi or 512Mi
                    description: 'Host memory per worker. Unset: 12Gi per GPU, or 8Gi without GPUs.'
                  ephemeralStorage:
                    type: string
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*)[MGT]i?)$')
                      message: write a size with its unit, such as 16Gi or 512Mi
                    description: 'Local disk per worker, for the downloaded model and for files on their
                      way to a bucket. `tunewright check` estimates it. Unset: not reserved.'
                  strategy:
                    enum:
                    - ddp
                    - fsdp
                    - deepspeed
                    type: string
                    description: 'The distributed training strategy. ddp replicates the model in every
                      process; fsdp and deepspeed shard it. Default: ddp.'
                  zeroStage:
                    type: integer
                    maximum: 3
                    minimum: 1
                    description: 'The DeepSpeed ZeRO stage: 1 shards optimizer state, 2 also gradients,
                      3 also parameters. Unset: 3.'
                  offload:
                    type: object
                    properties:
                      optimizer:
                        type: boolean
                        description: 'Offload the optimizer state to host memory, and run the optimizer
                          step on the CPU. Default: false.'
                      parameters:
                        type: boolean
                        description: 'Offload the parameters to host memory, except for the block being
                          computed. Default: false.'
                    description: CPU offload, for fsdp and deepspeed.
                  microBatchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Maximum rows per micro-batch. It affects memory and speed, not the result.
                  activationCheckpointing:
                    type: boolean
                    description: 'Save memory by recomputing activations in the backward pass (gradient
                      checkpointing). Default: false.'
                  acceleration:
                    enum:
                    - auto
                    - none
                    type: string
                    description: 'auto uses CUDA graphs, torch.compile or continuous batching where the
                      model and device support them; none uses eager PyTorch. This affects speed, rounding
                      and dropout masks, never the batches or the objective. Default: auto.'
                  nodeSelector:
                    type: object
                    maxProperties: 64
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$'))
                      message: a label's key is a name with an optional prefix, such as pool or example.com/team
                    description: The node selector of the worker pods.
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                        message: a label value must be letters and digits, with '-', '_' or '.' between
                          them
                  tolerations:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: The taint key. If unset with operator Exists, all taints match.
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: 'How the taint''s value is compared. Unset: Equal.'
                        value:
                          type: string
                          maxLength: 317
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: 'The taint effect to match. Unset: all effects.'
                        tolerationSeconds:
                          type: integer
                          description: How long a NoExecute taint is tolerated.
                      x-kubernetes-validations:
                      - rule: '!(has(self.operator) && self.operator == ''Exists'' && has(self.value)
                          && size(self.value) > 0)'
                        message: Exists takes no value; remove value, or use Equal
                        fieldPath: .value
                      - rule: (has(self.key) && size(self.key) > 0 || has(self.operator) && self.operator
                          == 'Exists')
                        message: set the taint's key, or use operator Exists to tolerate every taint
                        fieldPath: .key
                    maxItems: 64
                    description: Tolerations of all the job's pods. Workers with GPUs always tolerate
                      nvidia.com/gpu.
                x-kubernetes-validations:
                - rule: '!has(self.gpusPerModel) || self.gpusPerModel <= 1 || has(self.gpusPerWorker)
                    && self.gpusPerWorker > 0 && self.gpusPerWorker % self.gpusPerModel == 0'
                  message: a model's GPUs are on one worker; set gpusPerWorker to a multiple of gpusPerModel
                  fieldPath: .gpusPerModel
                - rule: '!(has(self.gpuType) && !(has(self.gpusPerWorker) && self.gpusPerWorker > 0))'
                  message: gpuType needs a GPU; set gpusPerWorker to 1 or more, or remove gpuType
                  fieldPath: .gpuType
                - rule: '!(has(self.gpuResource) && !(has(self.gpusPerWorker) && self.gpusPerWorker >
                    0))'
                  message: gpuResource needs a GPU; set gpusPerWorker to 1 or more, or remove gpuResource
                  fieldPath: .gpuResource
                - rule: '!(has(self.zeroStage) && !(has(self.strategy) && self.strategy == ''deepspeed''))'
                  message: zeroStage needs strategy deepspeed; set that, or remove zeroStage
                  fieldPath: .zeroStage
                - rule: '!((has(self.offload) && has(self.offload.optimizer) && self.offload.optimizer
                    || has(self.offload) && has(self.offload.parameters) && self.offload.parameters) &&
                    !(has(self.strategy) && self.strategy != ''ddp''))'
                  message: ddp does not support offload; set strategy to fsdp or deepspeed, or remove
                    offload
                  fieldPath: .offload
                - rule: '!(has(self.strategy) && self.strategy == ''fsdp'' && [has(self.offload) && has(self.offload.optimizer)
                    && self.offload.optimizer, has(self.offload) && has(self.offload.parameters) && self.offload.parameters].exists_one(set,
                    set))'
                  message: fsdp offloads optimizer and parameters together; set both, or use deepspeed
                  fieldPath: .offload
                - rule: '!(has(self.offload) && has(self.offload.parameters) && self.offload.parameters
                    && has(self.zeroStage) && self.zeroStage != 3)'
                  message: only zeroStage 3 offloads parameters; set that, or offload only the optimizer
                  fieldPath: .offload
                description: Workers, GPUs and other resources. Changes apply from the next attempt.
              pod:
                type: object
                properties:
                  image:
                    type: string
                    minLength: 1
                    maxLength: 512
                    description: 'The trainer image, for all pods. Unset: the chart''s CPU or CUDA image.'
                  imagePullSecrets:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 253
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                            message: use lower-case letters and digits, with '-' or '.' between them
                          description: A Secret in the job's namespace.
                      required:
                      - name
                    maxItems: 16
                    description: Registry credentials, for all pods.
                  serviceAccountName:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                      message: use lower-case letters and digits, with '-' or '.' between them
                    description: 'The service account of all pods, for example one with bucket access.
                      Unset: the chart''s defaults.serviceAccountName, or else one is created for the
                      job.'
                  labels:
                    type: object
                    maxProperties: 64
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$'))
                      message: a label's key is a name with an optional prefix, such as pool or example.com/team
                    description: Labels for all pods.
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                        message: a label value must be letters and digits, with '-', '_' or '.' between
                          them
                  annotations:
                    type: object
                    maxProperties: 64
                    description: Annotations for all pods.
                    additionalProperties:
                      type: string
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: The variable's name.
                        value:
                          type: string
                          description: The variable's value. Use valueFrom for secrets.
                        valueFrom:
                          type: object
                          description: 'The source of the value, as in a pod: secretKeyRef, configMapKeyRef
                            or fieldRef.'
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      x-kubernetes-validations:
                      - rule: '!(has(self.value) && has(self.valueFrom))'
                        message: value and valueFrom cannot both be set; remove one of them
                        fieldPath: .valueFrom
                    maxItems: 128
                    description: Environment variables for the head and the workers.
                  envFrom:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    description: Secrets and ConfigMaps to load as environment variables in the head and
                      the workers.
                  volumes:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                            message: use lower-case letters, digits and '-'
                          - rule: '!self.startsWith(''tunewright-'')'
                            message: names that start with tunewright- are reserved; choose another
                          description: The volume's name. Add the volume source next to it, as in a pod.
                      required:
                      - name
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    description: Volumes for the head and the workers. PVCs and ConfigMaps in URIs are
                      mounted automatically.
                  volumeMounts:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          maxLength: 63
                          description: The name of a volume in pod.volumes.
                        mountPath:
                          type: string
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(/.+)$')
                            message: write an absolute path, such as /data
                          description: The path in the container.
                        subPath:
                          type: string
                          description: Mount only this path within the volume.
                        readOnly:
                          type: boolean
                          description: Mount the volume read-only.
                      required:
                      - name
                      - mountPath
                    maxItems: 32
                    description: Where the head and the workers mount pod.volumes.
                  patches:
                    type: array
                    items:
                      type: object
                      properties:
                        roles:
                          type: array
                          items:
                            enum:
                            - head
                            - worker
                            - submitter
                            type: string
                          minItems: 1
                          maxItems: 3
                          description: 'The pods to patch: head, worker or submitter. Unset: all. The
                            only Ray pod of a job with one worker takes the worker''s patches.'
                        template:
                          type: object
                          description: A strategic merge patch of the pod template, with metadata and
                            spec. The containers are named ray and submitter. Tolerations are appended,
                            and null removes a field.
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - template
                    maxItems: 16
                    description: Any other change to the pods, applied in order after the chart's defaults.podPatches.
                x-kubernetes-validations:
                - rule: '!has(self.volumeMounts) || self.volumeMounts.all(mount, has(self.volumes) &&
                    self.volumes.exists(volume, volume.name == mount.name))'
                  message: a mount names a volume that is not in pod.volumes; add the volume or fix the
                    name
                  fieldPath: .volumeMounts
                - rule: '!has(self.volumes) || self.volumes.all(a, self.volumes.exists_one(b, a.name ==
                    b.name))'
                  message: two volumes have the same name; rename one
                  fieldPath: .volumes
                description: Settings for the job's pods. Changes apply from the next attempt.
              output:
                type: object
                properties:
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3://, gs:// or az://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path, az://container/path or
                        pvc://claim/path
                    description: 'The parent folder of the run directory: s3://, gs://, az:// or pvc://claim/path.
                      Unset: the chart''s defaults.outputUri, or the work directory in a local run.'
                  runId:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                      message: start with a letter or digit, and use only those, '-', '_' and '.'
                    description: 'Gives the run directory a stable name, so that a recreated resource
                      resumes the same run. Recommended with GitOps. Unset: each resource starts a new
                      run.'
                  merge:
                    type: boolean
                    description: 'Also export the adapter merged into its base model, at status.mergedModelUri.
                      Default: false.'
                  dtype:
                    enum:
                    - bf16
                    - fp16
                    - fp32
                    type: string
                    description: 'The dtype of a merged or fully fine-tuned model; an adapter stays in
                      fp32. Unset: fp32 for full fine-tuning, and training.precision for a merged model.'
                  quantization:
                    enum:
                    - fp8
                    - int8
                    - int4
                    - gguf
                    type: string
                    description: 'Also export a quantized model, which is then the one that is scored,
                      gated and published: fp8, int8 or int4 in the format of compressed-tensors, for
                      vLLM, or gguf (Q8_0), for llama.cpp and Ollama. An adapter is merged first, as with
                      merge.'
                description: Where results are stored. Deleting the resource never deletes them.
              runPolicy:
                type: object
                properties:
                  queue:
                    type: string
                    maxLength: 63
                    minLength: 1
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                      message: a label value must be letters and digits, with '-', '_' or '.' between
                        them
                    description: The Kueue LocalQueue that admits each attempt. Without Kueue it has no
                      effect.
                  labels:
                    type: object
                    maxProperties: 64
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$'))
                      message: a label's key is a name with an optional prefix, such as pool or example.com/team
                    description: Labels for each attempt's RayJob, such as kueue.x-k8s.io/priority-class.
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                        message: a label value must be letters and digits, with '-', '_' or '.' between
                          them
                  backoffLimit:
                    type: integer
                    maximum: 1000
                    minimum: 0
                    description: 'How many crashes to retry since the last new checkpoint. Evictions do
                      not count, and user errors are never retried. Default: 3.'
                  startDeadlineSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'How long an attempt''s pods may take to start. Time spent queued does
                      not count. Default: 1800.'
                  activeDeadlineSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The time limit over all attempts. Time spent queued or suspended does
                      not count.
                  suspend:
                    type: boolean
                    description: 'Suspend the job and delete its pods. Set it to false to resume from
                      the last checkpoint. Default: false.'
                  retryToken:
                    type: string
                    maxLength: 63
                    description: Change this value to retry a failed job from its last checkpoint.
                  ttlSecondsAfterFinished:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'Delete the resource this long after it succeeds or fails, but not before
                      the jobs that depend on it have succeeded. Its results are kept. Unset: never.'
                description: Retries, deadlines and suspension.
              objective:
                enum:
                - sft
                - dpo
                - orpo
                - kto
                - grpo
                - distill
                - classification
                type: string
                description: 'What training minimizes. sft is supervised fine-tuning. dpo and orpo learn
                  from pairs of a chosen and a rejected answer, and kto from answers labelled good or
                  bad. grpo learns from rewards on the model''s own answers, and distill from a teacher
                  that grades them. Default: sft.'
              model:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 200
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                      message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri instead
                        of name
                    description: A causal or encoder-decoder model on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B.
                  revision:
                    type: string
                    minLength: 1
                    maxLength: 200
                    description: 'The Hub branch, tag or commit. A run pins the commit at its first start.
                      Unset: main.'
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3://, gs:// or az://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*|@[^/@]+/?)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path, az://container/path or
                        pvc://claim/path
                    description: 'Instead of name: a folder written by save_pretrained, including the
                      tokenizer. An adapter is first merged into its base model. `<uri>@<alias>` and `<uri>@<version>`
                      name a published version, which a run pins at its first start.'
                  from:
                    type: object
                    properties:
                      kind:
                        enum:
                        - FineTuneJob
                        - HyperSweep
                        type: string
                        description: 'The kind of the resource. Default: FineTuneJob.'
                      name:
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: use lower-case letters and digits, with '-' or '.' between them
                        description: The name of the resource, in the same namespace.
                    required:
                    - name
                    description: 'Instead of name: use the model that another job exports. This job waits
                      for it.'
                  quantization:
                    type: string
                    description: Quantize the frozen base model to 4 bits (QLoRA). Requires the ddp strategy.
                    enum:
                    - nf4
                  addTokens:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                    maxItems: 4096
                    description: Tokens to add to the tokenizer. Their embeddings are trained, also with
                      LoRA. A token that the tokenizer already has keeps its id, and is trained too.
                  continueAdapter:
                    type: boolean
                    description: 'If the model is a LoRA adapter: go on training it, on a new schedule.
                      It keeps its rank, quantization, added tokens, system prompt and templates. By default
                      it is merged into its base model, and a new adapter is trained on top. Default:
                      false.'
                x-kubernetes-validations:
                - rule: (has(self.name) || has(self.uri) || has(self.from))
                  message: set name (a model on the Hub), uri (a folder) or from (another job)
                - rule: '!(has(self.name) && has(self.uri))'
                  message: name and uri cannot both be set; remove one of them
                  fieldPath: .uri
                - rule: '!(has(self.from) && (has(self.name) || has(self.uri)))'
                  message: from cannot be combined with name or uri; remove one of them
                  fieldPath: .from
                - rule: '!(has(self.revision) && !(has(self.name)))'
                  message: revision applies only to a Hub name; remove it
                  fieldPath: .revision
                description: The model to start from.
              teacher:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 200
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                      message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri instead
                        of name
                    description: A causal or encoder-decoder model on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B.
                  revision:
                    type: string
                    minLength: 1
                    maxLength: 200
                    description: 'The Hub branch, tag or commit. A run pins the commit at its first start.
                      Unset: main.'
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3://, gs:// or az://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*|@[^/@]+/?)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path, az://container/path or
                        pvc://claim/path
                    description: 'Instead of name: a folder written by save_pretrained, including the
                      tokenizer. An adapter is first merged into its base model. `<uri>@<alias>` and `<uri>@<version>`
                      name a published version, which a run pins at its first start.'
                  from:
                    type: object
                    properties:
                      kind:
                        enum:
                        - FineTuneJob
                        - HyperSweep
                        type: string
                        description: 'The kind of the resource. Default: FineTuneJob.'
                      name:
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: use lower-case letters and digits, with '-' or '.' between them
                        description: The name of the resource, in the same namespace.
                    required:
                    - name
                    description: 'Instead of name: use the model that another job exports. This job waits
                      for it.'
                  adapter:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                          message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri instead
                            of name
                        description: An adapter on the Hugging Face Hub.
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. A run pins the commit at its first
                          start. Unset: main.'
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*|@[^/@]+/?)?)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path
                            or pvc://claim/path
                        description: 'Instead of name: a folder written by peft''s save_pretrained, or
                          a published version.'
                    x-kubernetes-validations:
                    - rule: (has(self.name) || has(self.uri))
                      message: set name (an adapter on the Hub) or uri (a folder)
                    - rule: '!(has(self.name) && has(self.uri))'
                      message: name and uri cannot both be set; remove one of them
                      fieldPath: .uri
                    - rule: '!(has(self.uri) && has(self.revision))'
                      message: uri and revision cannot both be set; remove one of them
                      fieldPath: .revision
                    description: A LoRA adapter to load on the model. The base model named in its config
                      is ignored.
                x-kubernetes-validations:
                - rule: (has(self.name) || has(self.uri) || has(self.from))
                  message: set name (a model on the Hub), uri (a folder) or from (another job)
                - rule: '!(has(self.name) && has(self.uri))'
                  message: name and uri cannot both be set; remove one of them
                  fieldPath: .uri
                - rule: '!(has(self.from) && (has(self.name) || has(self.uri)))'
                  message: from cannot be combined with name or uri; remove one of them
                  fieldPath: .from
                - rule: '!(has(self.revision) && !(has(self.name)))'
                  message: revision applies only to a Hub name; remove it
                  fieldPath: .revision
                - rule: '!(has(self.from) && has(self.adapter))'
                  message: adapter cannot be combined with from; remove adapter, or use name or uri
                  fieldPath: .adapter
                description: 'For distill: the model that grades each token of the student''s answers.
                  It must have the student''s vocabulary. Each training process holds all of it.'
              data:
                type: object
                properties:
                  train:
                    type: object
                    properties:
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                            pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would appear in status and logs; copy the file
                            to a bucket or a PVC
                        description: A file, folder or glob on s3://, gs://, az://, pvc:// or configmap://;
                          a file on https://; or a Hub dataset, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: The configuration (subset) of a Hub dataset, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split name; for a slice, use limit
                        description: 'The split of a Hub dataset. Unset: train, validation or test, to
                          match this source; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. A run pins the commit at its first
                          start. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Skip this many leading data rows, not counting the header. Default:
                          0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read at most this many rows, after any that are skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - arrow
                        - xlsx
                        - text
                        type: string
                        description: 'The file type. json includes JSON Lines. Unset: detected from content
                          and extension.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'The field delimiter. Unset: comma, semicolon, tab or pipe, detected
                              from the header.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'The text encoding, such as cp1252 or shift_jis. A byte order
                              mark overrides it. Unset: UTF-8.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose fields. If false they are literal
                              text, as in many TSV files. Default: true.'
                          multiline:
                            type: boolean
                            description: 'Confirms that a quoted field is one cell even if each of its
                              lines looks like a row. If false, such a field fails the job, since stray
                              quotes join rows in the same way. Default: false.'
                          columns:
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 200
                            minItems: 1
                            maxItems: 256
                            description: The names of all columns, for a table without a header. Its first
                              row is then data.
                        description: Parsing options for CSV and TSV files.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The sheet of an xlsx file. Unset: the only visible sheet with the
                          required columns.'
                      from:
                        type: object
                        properties:
                          kind:
                            type: string
                            description: 'The kind of the resource. Default: BatchInference.'
                            enum:
                            - BatchInference
                          name:
                            type: string
                            maxLength: 253
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                              message: use lower-case letters and digits, with '-' or '.' between them
                            description: The name of the resource, in the same namespace.
                        required:
                        - name
                        description: 'Instead of uri: the predictions of a BatchInference. This job waits
                          for it.'
                    x-kubernetes-validations:
                    - rule: '!(has(self.config) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!(has(self.split) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!(has(self.revision) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    - rule: '[has(self.uri), has(self.from)].exists_one(set, set)'
                      message: set either uri (the rows' location) or from (a BatchInference)
                      fieldPath: .uri
                    description: The training data.
                  mix:
                    type: array
                    items:
                      type: object
                      properties:
                        uri:
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(.*://.*)$')
                            message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                              s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                          - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                            message: a URI cannot contain '..'; write the full path
                          - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                              ]+/[^ ]*)$'')'
                            message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                              pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                          - rule: '!self.matches(r''^https://[^/]*@'')'
                            message: a password in a URL would appear in status and logs; copy the file
                              to a bucket or a PVC
                          description: A file, folder or glob on s3://, gs://, az://, pvc:// or configmap://;
                            a file on https://; or a Hub dataset, as hf://datasets/owner/name.
                        config:
                          type: string
                          minLength: 1
                          maxLength: 200
                          description: The configuration (subset) of a Hub dataset, if it has several.
                        split:
                          type: string
                          minLength: 1
                          maxLength: 200
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                            message: write a split name; for a slice, use limit
                          description: 'The split of a Hub dataset. Unset: train, validation or test,
                            to match this source; for input, the only split or else test.'
                        revision:
                          type: string
                          minLength: 1
                          maxLength: 200
                          description: 'The Hub branch, tag or commit. A run pins the commit at its first
                            start. Unset: main.'
                        skip:
                          type: integer
                          maximum: 2147483647
                          minimum: 0
                          description: 'Skip this many leading data rows, not counting the header. Default:
                            0.'
                        limit:
                          type: integer
                          maximum: 2147483647
                          minimum: 1
                          description: Read at most this many rows, after any that are skipped.
                        fileType:
                          enum:
                          - csv
                          - json
                          - parquet
                          - arrow
                          - xlsx
                          - text
                          type: string
                          description: 'The file type. json includes JSON Lines. Unset: detected from
                            content and extension.'
                        csv:
                          type: object
                          properties:
                            delimiter:
                              type: string
                              maxLength: 8
                              x-kubernetes-validations:
                              - rule: self.matches(r'^([^"\r\n])$')
                                message: write one character, such as ";", or "\t" in double quotes
                              description: 'The field delimiter. Unset: comma, semicolon, tab or pipe,
                                detected from the header.'
                            encoding:
                              type: string
                              minLength: 1
                              maxLength: 200
                              description: 'The text encoding, such as cp1252 or shift_jis. A byte order
                                mark overrides it. Unset: UTF-8.'
                            quoted:
                              type: boolean
                              description: 'Whether double quotes enclose fields. If false they are literal
                                text, as in many TSV files. Default: true.'
                            multiline:
                              type: boolean
                              description: 'Confirms that a quoted field is one cell even if each of its
                                lines looks like a row. If false, such a field fails the job, since stray
                                quotes join rows in the same way. Default: false.'
                            columns:
                              type: array
                              items:
                                type: string
                                minLength: 1
                                maxLength: 200
                              minItems: 1
                              maxItems: 256
                              description: The names of all columns, for a table without a header. Its
                                first row is then data.
                          description: Parsing options for CSV and TSV files.
                        sheet:
                          type: string
                          minLength: 1
                          maxLength: 200
                          description: 'The sheet of an xlsx file. Unset: the only visible sheet with
                            the required columns.'
                        format:
                          enum:
                          - auto
                          - alpaca
                          - completion
                          - chat
                          - text
                          type: string
                          description: 'The format of this source. If format, columns and the templates
                            are all unset, those under data apply where they fit, and otherwise the format
                            is detected. Default: auto.'
                        columns:
                          type: object
                          properties:
                            prompt:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The prompt column.
                            completion:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The completion column, which the model is trained to generate.
                            messages:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The column with a list of chat messages.
                            text:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The plain text column. Under classification, the text to classify.
                            chosen:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For preference tuning: the column with the better answer of
                                a pair.'
                            rejected:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For preference tuning: the column with the worse answer.'
                            label:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For kto: the column that says whether the answer is good:
                                true or false, 1 or 0, yes or no. For classification: the column with
                                each row''s label, or with a list of labels.'
                            images:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'The column with an image or a list of them: paths, URLs, data:
                                URLs or bytes. Unset: image or images, or a metadata file''s file_name,
                                if it holds images.'
                          x-kubernetes-validations:
                          - rule: ([((has(self.prompt) || has(self.completion)) || !(has(self.messages))
                              && !(has(self.text) && has(self.label)) && (has(self.chosen) || has(self.rejected)
                              || has(self.label))), has(self.messages), has(self.text)].exists_one(set,
                              set) || has(self.images) && !((has(self.prompt) || has(self.completion)
                              || has(self.messages) || has(self.text) || has(self.chosen) || has(self.rejected)
                              || has(self.label))))
                            message: 'name the columns of one format: prompt and completion, or messages,
                              or text'
                          - rule: '!((has(self.chosen) || has(self.rejected)) && (has(self.completion)
                              || has(self.label)))'
                            message: a row has a pair or one answer; name chosen and rejected, or completion
                              and label
                          - rule: '!(has(self.chosen) && has(self.rejected) && self.chosen == self.rejected)'
                            message: chosen and rejected are the same column; name two
                            fieldPath: .rejected
                          - rule: '!(has(self.prompt) && has(self.completion) && self.prompt == self.completion)'
                            message: prompt and completion are the same column; to train on one column,
                              set it as text
                            fieldPath: .completion
                          description: Custom column names of this source.
                        promptTemplate:
                          type: string
                          maxLength: 16384
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                            message: name at least one column, as in {question}, and escape other braces
                              by doubling them
                          description: Builds this source's prompts from column names in braces.
                        completionTemplate:
                          type: string
                          maxLength: 16384
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                            message: name at least one column, as in {question}, and escape other braces
                              by doubling them
                          description: Builds this source's completions from column names in braces.
                        repeat:
                          type: number
                          maximum: 100
                          exclusiveMinimum: true
                          description: 'How often an epoch sees each row. 2.5 is every row twice and half
                            of them a third time; 0.1 is a tenth of the rows. training.seed selects them.
                            Default: 1.0.'
                          minimum: 0
                        systemPrompt:
                          type: string
                          maxLength: 16384
                          description: 'The system message for this source''s rows that have none. An
                            empty string adds none. Unset: data.systemPrompt.'
                      required:
                      - uri
                      x-kubernetes-validations:
                      - rule: '!(has(self.config) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                        message: config applies only to an hf://datasets/ URI; remove it
                        fieldPath: .config
                      - rule: '!(has(self.split) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                        message: split applies only to an hf://datasets/ URI; remove it
                        fieldPath: .split
                      - rule: '!(has(self.revision) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                        message: revision applies only to an hf://datasets/ URI; remove it
                        fieldPath: .revision
                      - rule: '!(has(self.columns) && (has(self.columns.prompt) || has(self.columns.completion)
                          || has(self.columns.messages) || has(self.columns.text) || has(self.columns.chosen)
                          || has(self.columns.rejected) || has(self.columns.label))) || !has(self.format)
                          || self.format in [''auto'', (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                          ? ''text'' : ''completion'')]'
                        message: these columns belong to another format; remove columns or format
                        fieldPath: .columns
                      - rule: '!(has(self.promptTemplate) && has(self.columns) && has(self.columns.prompt))'
                        message: promptTemplate and columns.prompt both set the prompt; remove one of
                          them
                        fieldPath: .promptTemplate
                      - rule: '!(has(self.promptTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                          || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                          || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                          ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text''
                          : ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'',
                          ''alpaca'', ''completion'']))'
                        message: promptTemplate applies only to the format alpaca or completion; remove
                          it
                        fieldPath: .promptTemplate
                      - rule: '!(has(self.completionTemplate) && (has(self.columns) && has(self.columns.completion)
                          || has(self.columns) && has(self.columns.chosen) || has(self.columns) && has(self.columns.rejected)))'
                        message: completionTemplate and a column both set the answer; remove one of them
                        fieldPath: .completionTemplate
                      - rule: '!(has(self.completionTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                          || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                          || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                          ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text''
                          : ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'',
                          ''alpaca'', ''completion'']))'
                        message: completionTemplate applies only to the format alpaca or completion; remove
                          it
                        fieldPath: .completionTemplate
                      - rule: '!(has(self.systemPrompt) && size(self.systemPrompt) > 0 && !(((has(self.columns)
                          && (has(self.columns.prompt) || has(self.columns.completion) || has(self.columns.messages)
                          || has(self.columns.text) || has(self.columns.chosen) || has(self.columns.rejected)
                          || has(self.columns.label))) ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                          ? ''text'' : ''completion'') : has(self.format) ? self.format : ''auto'') in
                          [''auto'', ''alpaca'', ''completion'', ''chat'']))'
                        message: systemPrompt applies only to the format alpaca or completion or chat;
                          remove it
                        fieldPath: .systemPrompt
                    maxItems: 16
                    description: More training data, shuffled together with train. Eval and test rows
                      are held out of train alone.
                  eval:
                    type: object
                    properties:
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                            pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would appear in status and logs; copy the file
                            to a bucket or a PVC
                        description: A file, folder or glob on s3://, gs://, az://, pvc:// or configmap://;
                          a file on https://; or a Hub dataset, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: The configuration (subset) of a Hub dataset, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split name; for a slice, use limit
                        description: 'The split of a Hub dataset. Unset: train, validation or test, to
                          match this source; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. A run pins the commit at its first
                          start. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Skip this many leading data rows, not counting the header. Default:
                          0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read at most this many rows, after any that are skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - arrow
                        - xlsx
                        - text
                        type: string
                        description: 'The file type. json includes JSON Lines. Unset: detected from content
                          and extension.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'The field delimiter. Unset: comma, semicolon, tab or pipe, detected
                              from the header.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'The text encoding, such as cp1252 or shift_jis. A byte order
                              mark overrides it. Unset: UTF-8.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose fields. If false they are literal
                              text, as in many TSV files. Default: true.'
                          multiline:
                            type: boolean
                            description: 'Confirms that a quoted field is one cell even if each of its
                              lines looks like a row. If false, such a field fails the job, since stray
                              quotes join rows in the same way. Default: false.'
                          columns:
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 200
                            minItems: 1
                            maxItems: 256
                            description: The names of all columns, for a table without a header. Its first
                              row is then data.
                        description: Parsing options for CSV and TSV files.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The sheet of an xlsx file. Unset: the only visible sheet with the
                          required columns.'
                      format:
                        enum:
                        - auto
                        - alpaca
                        - completion
                        - chat
                        - text
                        type: string
                        description: 'The format of this source. If format, columns and the templates
                          are all unset, those under data apply where they fit, and otherwise the format
                          is detected. Default: auto.'
                      columns:
                        type: object
                        properties:
                          prompt:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The prompt column.
                          completion:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The completion column, which the model is trained to generate.
                          messages:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The column with a list of chat messages.
                          text:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The plain text column. Under classification, the text to classify.
                          chosen:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For preference tuning: the column with the better answer of
                              a pair.'
                          rejected:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For preference tuning: the column with the worse answer.'
                          label:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For kto: the column that says whether the answer is good: true
                              or false, 1 or 0, yes or no. For classification: the column with each row''s
                              label, or with a list of labels.'
                          images:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'The column with an image or a list of them: paths, URLs, data:
                              URLs or bytes. Unset: image or images, or a metadata file''s file_name,
                              if it holds images.'
                        x-kubernetes-validations:
                        - rule: ([((has(self.prompt) || has(self.completion)) || !(has(self.messages))
                            && !(has(self.text) && has(self.label)) && (has(self.chosen) || has(self.rejected)
                            || has(self.label))), has(self.messages), has(self.text)].exists_one(set,
                            set) || has(self.images) && !((has(self.prompt) || has(self.completion) ||
                            has(self.messages) || has(self.text) || has(self.chosen) || has(self.rejected)
                            || has(self.label))))
                          message: 'name the columns of one format: prompt and completion, or messages,
                            or text'
                        - rule: '!((has(self.chosen) || has(self.rejected)) && (has(self.completion) ||
                            has(self.label)))'
                          message: a row has a pair or one answer; name chosen and rejected, or completion
                            and label
                        - rule: '!(has(self.chosen) && has(self.rejected) && self.chosen == self.rejected)'
                          message: chosen and rejected are the same column; name two
                          fieldPath: .rejected
                        - rule: '!(has(self.prompt) && has(self.completion) && self.prompt == self.completion)'
                          message: prompt and completion are the same column; to train on one column,
                            set it as text
                          fieldPath: .completion
                        description: Custom column names of this source.
                      promptTemplate:
                        type: string
                        maxLength: 16384
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                          message: name at least one column, as in {question}, and escape other braces
                            by doubling them
                        description: Builds this source's prompts from column names in braces.
                      completionTemplate:
                        type: string
                        maxLength: 16384
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                          message: name at least one column, as in {question}, and escape other braces
                            by doubling them
                        description: Builds this source's completions from column names in braces.
                    required:
                    - uri
                    x-kubernetes-validations:
                    - rule: '!(has(self.config) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!(has(self.split) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!(has(self.revision) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    - rule: '!(has(self.columns) && (has(self.columns.prompt) || has(self.columns.completion)
                        || has(self.columns.messages) || has(self.columns.text) || has(self.columns.chosen)
                        || has(self.columns.rejected) || has(self.columns.label))) || !has(self.format)
                        || self.format in [''auto'', (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                        ? ''text'' : ''completion'')]'
                      message: these columns belong to another format; remove columns or format
                      fieldPath: .columns
                    - rule: '!(has(self.promptTemplate) && has(self.columns) && has(self.columns.prompt))'
                      message: promptTemplate and columns.prompt both set the prompt; remove one of them
                      fieldPath: .promptTemplate
                    - rule: '!(has(self.promptTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                        || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                        || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                        ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' :
                        ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'',
                        ''completion'']))'
                      message: promptTemplate applies only to the format alpaca or completion; remove
                        it
                      fieldPath: .promptTemplate
                    - rule: '!(has(self.completionTemplate) && (has(self.columns) && has(self.columns.completion)
                        || has(self.columns) && has(self.columns.chosen) || has(self.columns) && has(self.columns.rejected)))'
                      message: completionTemplate and a column both set the answer; remove one of them
                      fieldPath: .completionTemplate
                    - rule: '!(has(self.completionTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                        || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                        || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                        ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' :
                        ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'',
                        ''completion'']))'
                      message: completionTemplate applies only to the format alpaca or completion; remove
                        it
                      fieldPath: .completionTemplate
                    description: The evaluation data. If eval, evalRows and evalFraction are all unset,
                      5% of the training rows are held out, at least 1 and at most 500. Under classification
                      it is 10%, with a row of every label where the rows allow.
                  evalRows:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Hold out this many training rows for evaluation, selected by splitSeed.
                  evalFraction:
                    type: number
                    minimum: 0
                    exclusiveMaximum: true
                    description: Hold out this fraction of the training rows for evaluation. 0 disables
                      evaluation.
                    maximum: 1
                  test:
                    type: object
                    properties:
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                            pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would appear in status and logs; copy the file
                            to a bucket or a PVC
                        description: A file, folder or glob on s3://, gs://, az://, pvc:// or configmap://;
                          a file on https://; or a Hub dataset, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: The configuration (subset) of a Hub dataset, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split name; for a slice, use limit
                        description: 'The split of a Hub dataset. Unset: train, validation or test, to
                          match this source; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. A run pins the commit at its first
                          start. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Skip this many leading data rows, not counting the header. Default:
                          0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read at most this many rows, after any that are skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - arrow
                        - xlsx
                        - text
                        type: string
                        description: 'The file type. json includes JSON Lines. Unset: detected from content
                          and extension.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'The field delimiter. Unset: comma, semicolon, tab or pipe, detected
                              from the header.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'The text encoding, such as cp1252 or shift_jis. A byte order
                              mark overrides it. Unset: UTF-8.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose fields. If false they are literal
                              text, as in many TSV files. Default: true.'
                          multiline:
                            type: boolean
                            description: 'Confirms that a quoted field is one cell even if each of its
                              lines looks like a row. If false, such a field fails the job, since stray
                              quotes join rows in the same way. Default: false.'
                          columns:
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 200
                            minItems: 1
                            maxItems: 256
                            description: The names of all columns, for a table without a header. Its first
                              row is then data.
                        description: Parsing options for CSV and TSV files.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The sheet of an xlsx file. Unset: the only visible sheet with the
                          required columns.'
                      format:
                        enum:
                        - auto
                        - alpaca
                        - completion
                        - chat
                        - text
                        type: string
                        description: 'The format of this source. If format, columns and the templates
                          are all unset, those under data apply where they fit, and otherwise the format
                          is detected. Default: auto.'
                      columns:
                        type: object
                        properties:
                          prompt:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The prompt column.
                          completion:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The completion column, which the model is trained to generate.
                          messages:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The column with a list of chat messages.
                          text:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The plain text column. Under classification, the text to classify.
                          chosen:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For preference tuning: the column with the better answer of
                              a pair.'
                          rejected:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For preference tuning: the column with the worse answer.'
                          label:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'For kto: the column that says whether the answer is good: true
                              or false, 1 or 0, yes or no. For classification: the column with each row''s
                              label, or with a list of labels.'
                          images:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: 'The column with an image or a list of them: paths, URLs, data:
                              URLs or bytes. Unset: image or images, or a metadata file''s file_name,
                              if it holds images.'
                        x-kubernetes-validations:
                        - rule: ([((has(self.prompt) || has(self.completion)) || !(has(self.messages))
                            && !(has(self.text) && has(self.label)) && (has(self.chosen) || has(self.rejected)
                            || has(self.label))), has(self.messages), has(self.text)].exists_one(set,
                            set) || has(self.images) && !((has(self.prompt) || has(self.completion) ||
                            has(self.messages) || has(self.text) || has(self.chosen) || has(self.rejected)
                            || has(self.label))))
                          message: 'name the columns of one format: prompt and completion, or messages,
                            or text'
                        - rule: '!((has(self.chosen) || has(self.rejected)) && (has(self.completion) ||
                            has(self.label)))'
                          message: a row has a pair or one answer; name chosen and rejected, or completion
                            and label
                        - rule: '!(has(self.chosen) && has(self.rejected) && self.chosen == self.rejected)'
                          message: chosen and rejected are the same column; name two
                          fieldPath: .rejected
                        - rule: '!(has(self.prompt) && has(self.completion) && self.prompt == self.completion)'
                          message: prompt and completion are the same column; to train on one column,
                            set it as text
                          fieldPath: .completion
                        description: Custom column names of this source.
                      promptTemplate:
                        type: string
                        maxLength: 16384
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                          message: name at least one column, as in {question}, and escape other braces
                            by doubling them
                        description: Builds this source's prompts from column names in braces.
                      completionTemplate:
                        type: string
                        maxLength: 16384
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                          message: name at least one column, as in {question}, and escape other braces
                            by doubling them
                        description: Builds this source's completions from column names in braces.
                    required:
                    - uri
                    x-kubernetes-validations:
                    - rule: '!(has(self.config) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!(has(self.split) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!(has(self.revision) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    - rule: '!(has(self.columns) && (has(self.columns.prompt) || has(self.columns.completion)
                        || has(self.columns.messages) || has(self.columns.text) || has(self.columns.chosen)
                        || has(self.columns.rejected) || has(self.columns.label))) || !has(self.format)
                        || self.format in [''auto'', (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                        ? ''text'' : ''completion'')]'
                      message: these columns belong to another format; remove columns or format
                      fieldPath: .columns
                    - rule: '!(has(self.promptTemplate) && has(self.columns) && has(self.columns.prompt))'
                      message: promptTemplate and columns.prompt both set the prompt; remove one of them
                      fieldPath: .promptTemplate
                    - rule: '!(has(self.promptTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                        || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                        || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                        ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' :
                        ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'',
                        ''completion'']))'
                      message: promptTemplate applies only to the format alpaca or completion; remove
                        it
                      fieldPath: .promptTemplate
                    - rule: '!(has(self.completionTemplate) && (has(self.columns) && has(self.columns.completion)
                        || has(self.columns) && has(self.columns.chosen) || has(self.columns) && has(self.columns.rejected)))'
                      message: completionTemplate and a column both set the answer; remove one of them
                      fieldPath: .completionTemplate
                    - rule: '!(has(self.completionTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                        || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                        || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                        ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' :
                        ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'',
                        ''completion'']))'
                      message: completionTemplate applies only to the format alpaca or completion; remove
                        it
                      fieldPath: .completionTemplate
                    description: The test data, evaluated once on the exported weights.
                  testRows:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Hold out this many training rows as the test split.
                  testFraction:
                    type: number
                    minimum: 0
                    exclusiveMaximum: true
                    description: Hold out this fraction of the training rows as the test split.
                    maximum: 1
                  splitSeed:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'The seed that selects the rows to hold out. Keep it when a job builds
                      on another''s model, or rows that the other trained on are held out now. Default:
                      42.'
                  format:
                    enum:
                    - auto
                    - alpaca
                    - completion
                    - chat
                    - text
                    type: string
                    description: 'The dataset format. auto detects it from the column names. Default:
                      auto.'
                  columns:
                    type: object
                    properties:
                      prompt:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The prompt column.
                      completion:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The completion column, which the model is trained to generate.
                      messages:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column with a list of chat messages.
                      text:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The plain text column. Under classification, the text to classify.
                      chosen:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'For preference tuning: the column with the better answer of a pair.'
                      rejected:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'For preference tuning: the column with the worse answer.'
                      label:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'For kto: the column that says whether the answer is good: true or
                          false, 1 or 0, yes or no. For classification: the column with each row''s label,
                          or with a list of labels.'
                      images:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'The column with an image or a list of them: paths, URLs, data: URLs
                          or bytes. Unset: image or images, or a metadata file''s file_name, if it holds
                          images.'
                    x-kubernetes-validations:
                    - rule: ([((has(self.prompt) || has(self.completion)) || !(has(self.messages)) &&
                        !(has(self.text) && has(self.label)) && (has(self.chosen) || has(self.rejected)
                        || has(self.label))), has(self.messages), has(self.text)].exists_one(set, set)
                        || has(self.images) && !((has(self.prompt) || has(self.completion) || has(self.messages)
                        || has(self.text) || has(self.chosen) || has(self.rejected) || has(self.label))))
                      message: 'name the columns of one format: prompt and completion, or messages, or
                        text'
                    - rule: '!((has(self.chosen) || has(self.rejected)) && (has(self.completion) || has(self.label)))'
                      message: a row has a pair or one answer; name chosen and rejected, or completion
                        and label
                    - rule: '!(has(self.chosen) && has(self.rejected) && self.chosen == self.rejected)'
                      message: chosen and rejected are the same column; name two
                      fieldPath: .rejected
                    - rule: '!(has(self.prompt) && has(self.completion) && self.prompt == self.completion)'
                      message: prompt and completion are the same column; to train on one column, set
                        it as text
                      fieldPath: .completion
                    description: Custom column names, or paths into nested rows such as labels[0].name.
                      They also determine the format.
                  promptTemplate:
                    type: string
                    maxLength: 16384
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                      message: name at least one column, as in {question}, and escape other braces by
                        doubling them
                    description: Builds the prompt from column names in braces. The chat template is applied
                      to the result.
                  completionTemplate:
                    type: string
                    maxLength: 16384
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                      message: name at least one column, as in {question}, and escape other braces by
                        doubling them
                    description: Builds the completion from column names in braces.
                  ignoreColumns:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                    maxItems: 16
                    description: Columns that every source is read without, such as one that only looks
                      like a rating.
                  images:
                    type: object
                    properties:
                      root:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path
                            or pvc://claim/path
                        description: 'The folder that the paths in rows start from. No file outside it
                          is read. Unset: the folder of each data file.'
                      allowHosts:
                        type: array
                        items:
                          type: string
                          maxLength: 260
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(([*][.])?[-_a-zA-Z0-9]+([.][-_a-zA-Z0-9]+)*(:[0-9]{1,5})?)$')
                            message: write only a host, such as cdn.example.com, *.example.com or images.internal:8443
                        maxItems: 16
                        description: The hosts that images are fetched from, over https and with no login.
                          *.example.com stands for its subdomains. A row with any other URL is dropped.
                      maxPixels:
                        type: integer
                        maximum: 67108864
                        minimum: 1024
                        description: 'Larger images are scaled down, also by the exported processor. Unset:
                          the limit that the model''s processor has.'
                    description: 'For rows with images: where those may be read, and their size.'
                  dedupe:
                    type: boolean
                    description: 'Keep only the first of rows that give the same tokens. Default: false.'
                  groupBy:
                    type: string
                    minLength: 1
                    maxLength: 256
                    description: 'Rows with the same value in this column are held out together. Unset:
                      rows with the same prompt.'
                  systemPrompt:
                    type: string
                    maxLength: 16384
                    description: The system message for rows that have none. An empty string confirms
                      that there is none, for a model that was fine-tuned with one.
                  chatTemplate:
                    type: object
                    properties:
                      model:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                          message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri instead
                            of name
                        description: A model on the Hugging Face Hub to borrow the template from. Its
                          weights are not needed.
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'That model''s branch, tag or commit. A run pins the commit at its
                          first start. Unset: main.'
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                            pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would appear in status and logs; copy the file
                            to a bucket or a PVC
                        description: 'Instead of model: a Jinja file, or a tokenizer_config.json that
                          contains the template.'
                    x-kubernetes-validations:
                    - rule: (has(self.model) || has(self.uri))
                      message: set model (a model on the Hub) or uri (a Jinja file)
                    - rule: '!(has(self.model) && has(self.uri))'
                      message: model and uri cannot both be set; remove one of them
                      fieldPath: .uri
                    - rule: '!(has(self.uri) && has(self.revision))'
                      message: uri and revision cannot both be set; remove one of them
                      fieldPath: .revision
                    description: A chat template to use instead of the model's own. The export includes
                      it.
                  chatTemplateArgs:
                    type: object
                    description: Variables for the chat template, such as enable_thinking. A row's chat_template_kwargs
                      override them. They become the defaults of the exported template.
                    x-kubernetes-preserve-unknown-fields: true
                  lossOn:
                    enum:
                    - completion
                    - all
                    type: string
                    description: 'Compute the loss on completions only, or on all tokens. Plain text always
                      uses all tokens. Default: completion.'
                  concatenate:
                    type: boolean
                    description: 'Concatenate plain text into blocks of maxLength tokens. Each block counts
                      as a row. Default: false.'
                  maxLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'Maximum tokens per row, or per prompt for an encoder-decoder model.
                      Longer completions are truncated, and rows whose prompt does not fit are dropped;
                      both are counted. Unset: 2048, or the model''s context length if that is shorter.'
                  maxTargetLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'Maximum tokens per completion, for an encoder-decoder model. Unset:
                      maxLength.'
                required:
                - train
                x-kubernetes-validations:
                - rule: '!(has(self.eval) && has(self.evalRows))'
                  message: eval and evalRows cannot both be set; remove one of them
                  fieldPath: .evalRows
                - rule: '!(has(self.eval) && has(self.evalFraction))'
                  message: eval and evalFraction cannot both be set; remove one of them
                  fieldPath: .evalFraction
                - rule: '!(has(self.evalRows) && has(self.evalFraction))'
                  message: evalRows and evalFraction cannot both be set; remove one of them
                  fieldPath: .evalFraction
                - rule: '!(has(self.test) && has(self.testRows))'
                  message: test and testRows cannot both be set; remove one of them
                  fieldPath: .testRows
                - rule: '!(has(self.test) && has(self.testFraction))'
                  message: test and testFraction cannot both be set; remove one of them
                  fieldPath: .testFraction
                - rule: '!(has(self.testRows) && has(self.testFraction))'
                  message: testRows and testFraction cannot both be set; remove one of them
                  fieldPath: .testFraction
                - rule: '!(has(self.columns) && (has(self.columns.prompt) || has(self.columns.completion)
                    || has(self.columns.messages) || has(self.columns.text) || has(self.columns.chosen)
                    || has(self.columns.rejected) || has(self.columns.label))) || !has(self.format) ||
                    self.format in [''auto'', (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                    ? ''text'' : ''completion'')]'
                  message: these columns belong to another format; remove columns or format
                  fieldPath: .columns
                - rule: '!(has(self.promptTemplate) && has(self.columns) && has(self.columns.prompt))'
                  message: promptTemplate and columns.prompt both set the prompt; remove one of them
                  fieldPath: .promptTemplate
                - rule: '!(has(self.promptTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                    || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                    || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                    ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'')
                    : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'', ''completion'']))'
                  message: promptTemplate applies only to the format alpaca or completion; remove it
                  fieldPath: .promptTemplate
                - rule: '!(has(self.completionTemplate) && (has(self.columns) && has(self.columns.completion)
                    || has(self.columns) && has(self.columns.chosen) || has(self.columns) && has(self.columns.rejected)))'
                  message: completionTemplate and a column both set the answer; remove one of them
                  fieldPath: .completionTemplate
                - rule: '!(has(self.completionTemplate) && !(((has(self.columns) && (has(self.columns.prompt)
                    || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                    || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                    ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'')
                    : has(self.format) ? self.format : ''auto'') in [''auto'', ''alpaca'', ''completion'']))'
                  message: completionTemplate applies only to the format alpaca or completion; remove
                    it
                  fieldPath: .completionTemplate
                - rule: '!(has(self.systemPrompt) && size(self.systemPrompt) > 0 && !(((has(self.columns)
                    && (has(self.columns.prompt) || has(self.columns.completion) || has(self.columns.messages)
                    || has(self.columns.text) || has(self.columns.chosen) || has(self.columns.rejected)
                    || has(self.columns.label))) ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text)
                    ? ''text'' : ''completion'') : has(self.format) ? self.format : ''auto'') in [''auto'',
                    ''alpaca'', ''completion'', ''chat'']))'
                  message: systemPrompt applies only to the format alpaca or completion or chat; remove
                    it
                  fieldPath: .systemPrompt
                - rule: '!(has(self.concatenate) && self.concatenate && has(self.promptTemplate))'
                  message: concatenate is for plain text, which has no prompt; remove it or promptTemplate
                  fieldPath: .concatenate
                - rule: '!(has(self.concatenate) && self.concatenate && (has(self.groupBy) || has(self.completionTemplate)))'
                  message: concatenate is for plain text; remove it, or groupBy and completionTemplate
                  fieldPath: .concatenate
                - rule: '!(has(self.concatenate) && self.concatenate && !(((has(self.columns) && (has(self.columns.prompt)
                    || has(self.columns.completion) || has(self.columns.messages) || has(self.columns.text)
                    || has(self.columns.chosen) || has(self.columns.rejected) || has(self.columns.label)))
                    ? (has(self.columns.messages) ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'')
                    : has(self.format) ? self.format : ''auto'') in [''auto'', ''text'']))'
                  message: concatenate applies only to the format text; remove it
                  fieldPath: .concatenate
                description: The dataset, its format and its splits.
              rewards:
                type: array
                items:
                  type: object
                  properties:
                    metric:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                        message: start with a lowercase letter, and use only letters, digits and _
                      description: A built-in metric, or the name of one of your own under evaluation.
                    name:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                        message: start with a lowercase letter, and use only letters, digits and _
                      description: 'With uri: its name in curves, in status.scores, and under evaluation.require
                        and selectBy.'
                    uri:
                      type: string
                      minLength: 1
                      maxLength: 1024
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(.*://.*)$')
                        message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                          s3://, gs:// or az://
                      - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                        message: a URI cannot contain '..'; write the full path
                      - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)/.+|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[^/]+)$'')'
                        message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                          pvc://claim/path or configmap://name/key
                      description: 'A Python file that defines score(prediction: str, reference: str,
                        row: dict), which returns a number, or None where the reward does not apply. It
                        can be corrected after the job has begun.'
                    function:
                      type: string
                      maxLength: 128
                      x-kubernetes-validations:
                      - rule: self.matches(r'^([a-zA-Z_][a-zA-Z0-9_]*)$')
                        message: name a function
                      description: 'A function of that file to call instead, written for TRL: it takes
                        prompts, completions and the columns as keyword arguments, and returns a list.
                        It may be async.'
                    weight:
                      type: number
                      maximum: 1000000.0
                      minimum: -1000000.0
                      description: 'Its factor in the sum of the rewards. With 0 it is only shown. Default:
                        1.0.'
                    timeoutSeconds:
                      type: number
                      maximum: 86400
                      exclusiveMinimum: true
                      description: 'How long a file''s function may take for each sample, before the job
                        fails. Default: 60.0.'
                      minimum: 0
                  x-kubernetes-validations:
                  - rule: '[has(self.metric), has(self.uri)].exists_one(set, set)'
                    message: set either metric, or name and uri
                  - rule: '!(has(self.uri) && !(has(self.name)))'
                    message: a file's reward needs a name; set name
                    fieldPath: .name
                  - rule: '!(has(self.metric) && (has(self.name) || has(self.function)))'
                    message: name and function go with uri; remove them, or replace metric with uri
                    fieldPath: .metric
                  - rule: '!(has(self.name) && self.name in [''reward'', ''environment''])'
                    message: this is the name of the sum, or of the environment's reward; choose another
                    fieldPath: .name
                maxItems: 16
                description: 'For grpo: an answer''s reward is the weighted sum of these. Their code runs
                  in the job.'
              environment:
                type: object
                properties:
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3://, gs:// or az://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)/.+|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[^/]+)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path, az://container/path, pvc://claim/path
                        or configmap://name/key
                    description: 'A Python file that defines a class Environment, as TRL''s environment_factory
                      takes it. Each rollout has an object of it: reset(**row) starts it, its public methods
                      are the tools, and its get_reward(), if any, is a reward. The file can be corrected
                      after the job has begun.'
                  maxTurns:
                    type: integer
                    maximum: 1024
                    minimum: 1
                    description: 'The most turns of the model in a rollout. The calls of the last one
                      are still made. Default: 10.'
                  timeoutSeconds:
                    type: number
                    maximum: 86400
                    exclusiveMinimum: true
                    description: 'How long a tool, reset() or get_reward() may take, before the job fails.
                      Default: 300.0.'
                    minimum: 0
                required:
                - uri
                description: 'For grpo: tools that the model calls over several turns, in training and
                  in evaluation.'
              training:
                type: object
                properties:
                  fromSweep:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                      message: use lower-case letters and digits, with '-' or '.' between them
                    description: A HyperSweep in the same namespace. This job waits for it, and inherits
                      from its best.config every setting that is not set here.
                  method:
                    enum:
                    - lora
                    - full
                    type: string
                    description: 'lora trains an adapter; full is full fine-tuning. Default: lora.'
                  lora:
                    type: object
                    properties:
                      rank:
                        type: integer
                        maximum: 4096
                        minimum: 1
                        description: 'The LoRA rank (r). Default: 16.'
                      alpha:
                        type: number
                        exclusiveMinimum: true
                        description: 'The LoRA alpha. The update is scaled by alpha / rank. Unset: alphaRatio
                          times rank.'
                        minimum: 0
                      alphaRatio:
                        type: number
                        exclusiveMinimum: true
                        description: 'Alpha as a multiple of rank. Unset: 2.'
                        minimum: 0
                      dropout:
                        type: number
                        minimum: 0
                        exclusiveMaximum: true
                        description: 'Dropout on the input of the LoRA layers. Default: 0.0.'
                        maximum: 1
                      targetModules:
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                        minItems: 1
                        maxItems: 256
                        description: 'The modules to adapt, such as q_proj. Unset, or [all-linear]: every
                          linear layer of the language model except the LM head, and a mixture of experts''
                          router and routed experts.'
                      targetExperts:
                        type: boolean
                        description: 'Also adapt the routed experts of a mixture of experts. This takes
                          much more memory, and vLLM can then serve only the merged model. Default: false.'
                      dora:
                        type: boolean
                        description: 'Use DoRA, which also trains the magnitude of each adapted weight.
                          Steps take longer. Default: false.'
                    x-kubernetes-validations:
                    - rule: '!(has(self.alpha) && has(self.alphaRatio))'
                      message: alpha and alphaRatio cannot both be set; remove one of them
                      fieldPath: .alphaRatio
                    description: The LoRA configuration.
                  trainVision:
                    type: boolean
                    description: 'For rows with images: also train the vision tower and the projector.
                      If false they are frozen, and each image''s features are computed once. Default:
                      false.'
                  preference:
                    type: object
                    properties:
                      beta:
                        type: number
                        maximum: 1000
                        exclusiveMinimum: true
                        description: 'For dpo and kto: higher keeps the model closer to the reference
                          model. For orpo: the weight of the odds ratio loss (lambda in the paper). Default:
                          0.1.'
                        minimum: 0
                      sftWeight:
                        type: number
                        maximum: 1000
                        minimum: 0
                        description: 'For dpo: the weight of the supervised loss on the chosen answers.
                          Unset: 0.'
                      desirableWeight:
                        type: number
                        maximum: 1000
                        exclusiveMinimum: true
                        description: 'For kto: the weight of the loss of good answers. Unset: 1.'
                        minimum: 0
                      undesirableWeight:
                        type: number
                        maximum: 1000
                        exclusiveMinimum: true
                        description: 'For kto: the weight of the loss of bad answers. Unset: 1.'
                        minimum: 0
                    description: The settings of the objectives dpo, orpo and kto.
                  rollout:
                    type: object
                    properties:
                      numGenerations:
                        type: integer
                        maximum: 1024
                        minimum: 1
                        description: 'How many answers are sampled for each prompt. Unset: 8 under grpo,
                          and 1 under distill.'
                      maxNewTokens:
                        type: integer
                        maximum: 1048576
                        minimum: 1
                        description: 'The most tokens of an answer. Sampling also stops at the model''s
                          context length. Default: 512.'
                      temperature:
                        type: number
                        maximum: 100
                        minimum: 0.01
                        description: 'The temperature of sampling, and of the log-probabilities in the
                          loss. Default: 1.0.'
                    description: 'For grpo and distill: how each step''s answers are sampled.'
                  grpo:
                    type: object
                    properties:
                      beta:
                        type: number
                        maximum: 1000
                        minimum: 0
                        description: 'The weight of a KL penalty towards the model that the job starts
                          from. Default: 0.0.'
                      scaleRewards:
                        enum:
                        - group
                        - none
                        type: string
                        description: 'An answer''s advantage is its reward less the mean of its prompt''s
                          answers. group also divides that by their standard deviation. Default: group.'
                    description: The settings of the objective grpo.
                  classification:
                    type: object
                    properties:
                      classWeights:
                        enum:
                        - none
                        - balanced
                        type: string
                        description: 'balanced weighs each label in the loss as if all had as many training
                          rows. Default: none.'
                    description: The settings of the objective classification.
                  learningRate:
                    type: number
                    maximum: 1
                    exclusiveMinimum: true
                    description: 'The peak learning rate. Unset, for lora and for full: 0.0002 and 0.00002
                      under sft, 0.00005 and 0.000001 under dpo, kto and grpo, 0.00008 and 0.000008 under
                      orpo, and 0.0001 and 0.00001 under distill. Under classification they are 0.0005
                      and 0.00005 for a hidden size of 768, and go by its inverse, up to twice as much.'
                    minimum: 0
                  scheduler:
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                    description: 'The learning rate schedule after warmup. Default: linear.'
                  warmupSteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'Warmup steps, over which the learning rate rises from zero. Unset: none,
                      or under classification a tenth of the steps.'
                  adam:
                    type: object
                    properties:
                      beta1:
                        type: number
                        minimum: 0
                        exclusiveMaximum: true
                        description: 'The decay rate of the first moment estimate. Default: 0.9.'
                        maximum: 1
                      beta2:
                        type: number
                        minimum: 0
                        exclusiveMaximum: true
                        description: 'The decay rate of the second moment estimate. Default: 0.999.'
                        maximum: 1
                      epsilon:
                        type: number
                        exclusiveMinimum: true
                        description: 'Added to the denominator for numerical stability. Default: 1e-08.'
                        minimum: 0
                    description: Settings of the AdamW optimizer.
                  weightDecay:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: 'AdamW weight decay. It does not apply to biases and normalization layers.
                      Default: 0.0.'
                  maxGradNorm:
                    type: number
                    minimum: 0
                    description: 'The gradient clipping norm. 0 disables clipping. Default: 1.0.'
                  batchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'The global batch size: rows per optimizer step, over all workers. Under
                      grpo and distill, a row is a prompt with all its answers. Default: 16.'
                  epochs:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'The number of epochs. If neither epochs nor maxSteps is set: 1. Under
                      classification, as many as make 2,000 steps, from 2 to 10.'
                  maxSteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The number of optimizer steps, instead of epochs.
                  evalEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Steps between evaluations. Unset: once per epoch. The last step is always
                      evaluated.'
                  earlyStopping:
                    type: object
                    properties:
                      patience:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: 'Stop after this many consecutive evaluations without improvement.
                          Default: 3.'
                      minDelta:
                        type: number
                        minimum: 0
                        description: 'The minimum decrease in eval loss that counts as an improvement.
                          Default: 0.0.'
                    description: 'Stop when the eval loss stops improving. Unset: no early stopping.'
                  checkpointEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Steps between checkpoints. They are also saved by time, at each best
                      eval loss and at the end.
                  checkpointEverySeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Seconds between checkpoints. Default: 600.'
                  keepCheckpoints:
                    type: integer
                    maximum: 1000
                    minimum: 1
                    description: 'How many recent checkpoints to keep, in addition to the one with the
                      best eval loss. Default: 2.'
                  logEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Steps between entries in metrics.jsonl. At the default, a run of fewer
                      than 500 steps logs more often: every step, or enough for 50 entries. Default: 10.'
                  precision:
                    enum:
                    - auto
                    - fp32
                    - bf16
                    - fp16
                    type: string
                    description: 'The compute dtype for mixed precision. auto is bf16 on GPUs that support
                      it, and otherwise fp32. Trainable parameters always stay in fp32. Default: auto.'
                  seed:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'The seed for data order, adapter initialization and dropout. Default:
                      42.'
                x-kubernetes-validations:
                - rule: '!(has(self.epochs) && has(self.maxSteps))'
                  message: epochs and maxSteps cannot both be set; remove one of them
                  fieldPath: .maxSteps
                - rule: '!(has(self.lora) && has(self.method) && self.method == ''full'')'
                  message: full fine-tuning has no adapter; remove lora or method
                  fieldPath: .lora
                - rule: '!has(self.warmupSteps) || !has(self.maxSteps) || self.warmupSteps < self.maxSteps'
                  message: warmup would last the entire run; make warmupSteps smaller than maxSteps
                  fieldPath: .warmupSteps
                description: Training settings shared by all trials.
              evaluation:
                type: object
                properties:
                  metrics:
                    type: array
                    items:
                      enum:
                      - exactMatch
                      - macroF1
                      - minRecall
                      - rougeL
                      - chrF
                      - jsonValid
                      - number
                      - jsonFields
                      - toolCalls
                      type: string
                    maxItems: 16
                    description: Built-in metrics, each from 0 to 1. An answer that failed scores 0, and
                      so does one that was cut short, except under rougeL and chrF.
                  custom:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                            message: start with a lowercase letter, and use only letters, digits and _
                          - rule: '!(self in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'',
                              ''chrF'', ''jsonValid'', ''number'', ''jsonFields'', ''toolCalls'', ''preferenceAccuracy'',
                              ''evalLoss'', ''loss'', ''rewardMargin'', ''chosenLogprob'', ''rejectedLogprob'',
                              ''baseChosenLogprob'', ''kl''])'
                            message: a built-in metric has this name; choose another
                          description: The metric's name, in status.scores and under require and selectBy.
                        uri:
                          type: string
                          minLength: 1
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(.*://.*)$')
                            message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                              s3://, gs:// or az://
                          - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                            message: a URI cannot contain '..'; write the full path
                          - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)/.+|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[^/]+)$'')'
                            message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                              pvc://claim/path or configmap://name/key
                          description: 'A Python file that defines score(prediction: str, reference: str,
                            row: dict) -> float, or a .json file with one of OpenAI''s graders. Higher
                            is better. It can be corrected after the job has begun.'
                        endpoint:
                          type: object
                          properties:
                            url:
                              type: string
                              maxLength: 512
                              x-kubernetes-validations:
                              - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                                message: write it as https://host/v1, with no password or query; name
                                  a key in apiKeyEnv
                              description: The API's base URL, such as https://api.openai.com/v1. Redirects
                                are not followed.
                            model:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The model's name at that server.
                            apiKeyEnv:
                              type: string
                              maxLength: 128
                              x-kubernetes-validations:
                              - rule: self.matches(r'^([A-Z_][A-Z0-9_]*)$')
                                message: write the name of a variable, such as OPENAI_API_KEY, and never
                                  the key itself
                              description: 'The environment variable with the key, from pod.env or pod.envFrom.
                                Unset: no key is sent.'
                            concurrency:
                              type: integer
                              maximum: 1024
                              minimum: 1
                              description: 'The most requests in flight, over the whole job. Default:
                                16.'
                          required:
                          - url
                          - model
                          x-kubernetes-validations:
                          - rule: '!(has(self.url) && self.url.matches(''/(completions|responses)/?$''))'
                            message: write the base URL, which usually ends in /v1
                            fieldPath: .url
                          description: 'For a grader that asks a model: the one to ask, in place of the
                            model that it names.'
                      required:
                      - name
                      - uri
                      x-kubernetes-validations:
                      - rule: '!(has(self.endpoint) && !(has(self.uri) && self.uri.endsWith(''.json'')))'
                        message: only a grader in a .json file asks a model; remove endpoint, or use judges
                        fieldPath: .endpoint
                    maxItems: 16
                    description: Your own metrics. Their code runs in the job.
                  judges:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                            message: start with a lowercase letter, and use only letters, digits and _
                          - rule: '!(self in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'',
                              ''chrF'', ''jsonValid'', ''number'', ''jsonFields'', ''toolCalls'', ''preferenceAccuracy'',
                              ''evalLoss'', ''loss'', ''rewardMargin'', ''chosenLogprob'', ''rejectedLogprob'',
                              ''baseChosenLogprob'', ''kl''])'
                            message: a built-in metric has this name; choose another
                          description: The metric's name, in status.scores and under require and selectBy.
                        endpoint:
                          type: object
                          properties:
                            url:
                              type: string
                              maxLength: 512
                              x-kubernetes-validations:
                              - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                                message: write it as https://host/v1, with no password or query; name
                                  a key in apiKeyEnv
                              description: The API's base URL, such as https://api.openai.com/v1. Redirects
                                are not followed.
                            model:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The model's name at that server.
                            apiKeyEnv:
                              type: string
                              maxLength: 128
                              x-kubernetes-validations:
                              - rule: self.matches(r'^([A-Z_][A-Z0-9_]*)$')
                                message: write the name of a variable, such as OPENAI_API_KEY, and never
                                  the key itself
                              description: 'The environment variable with the key, from pod.env or pod.envFrom.
                                Unset: no key is sent.'
                            concurrency:
                              type: integer
                              maximum: 1024
                              minimum: 1
                              description: 'The most requests in flight, over the whole job. Default:
                                16.'
                          required:
                          - url
                          - model
                          x-kubernetes-validations:
                          - rule: '!(has(self.url) && self.url.matches(''/(completions|responses)/?$''))'
                            message: write the base URL, which usually ends in /v1
                            fieldPath: .url
                          description: The model that judges.
                        prompt:
                          type: string
                          maxLength: 16384
                          x-kubernetes-validations:
                          - rule: self.matches('(^|[^{])[{]prediction}')
                            message: the judge must see the answer; put {prediction} where it goes, in
                              single braces
                          description: What it is asked, with {prediction}, and any of {prompt}, {reference}
                            and the row's columns. A line is added that lists the keys of scores.
                        scores:
                          type: object
                          maxProperties: 32
                          x-kubernetes-validations:
                          - rule: self.exists(a, self.exists(b, self[a] < self[b]))
                            message: 'list at least two replies with different scores, as in {"yes": 1,
                              "no": 0}'
                          description: Each reply that it may give, with its score. Higher is better.
                            Any other gets the lowest.
                          additionalProperties:
                            type: number
                        maxNewTokens:
                          type: integer
                          maximum: 1048576
                          minimum: 1
                          description: 'The most tokens of a reply, with its reasoning. One that is cut
                            short gives no score. Default: 4096.'
                      required:
                      - name
                      - endpoint
                      - prompt
                      - scores
                    maxItems: 8
                    description: Metrics whose score a model behind an endpoint gives.
                  baseline:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                          message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri instead
                            of name
                        description: A causal or encoder-decoder model on the Hugging Face Hub, such as
                          Qwen/Qwen2.5-0.5B.
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. A run pins the commit at its first
                          start. Unset: main.'
                      uri:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(.*://.*)$')
                          message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                            s3://, gs:// or az://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*|@[^/@]+/?)?)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, az://container/path
                            or pvc://claim/path
                        description: 'Instead of name: a folder written by save_pretrained, including
                          the tokenizer. An adapter is first merged into its base model. `<uri>@<alias>`
                          and `<uri>@<version>` name a published version, which a run pins at its first
                          start.'
                      from:
                        type: object
                        properties:
                          kind:
                            enum:
                            - FineTuneJob
                            - HyperSweep
                            type: string
                            description: 'The kind of the resource. Default: FineTuneJob.'
                          name:
                            type: string
                            maxLength: 253
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                              message: use lower-case letters and digits, with '-' or '.' between them
                            description: The name of the resource, in the same namespace.
                        required:
                        - name
                        description: 'Instead of name: use the model that another job exports. This job
                          waits for it.'
                      adapter:
                        type: object
                        properties:
                          name:
                            type: string
                            maxLength: 200
                            x-kubernetes-validations:
                            - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                              message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri
                                instead of name
                            description: An adapter on the Hugging Face Hub.
                          revision:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'The Hub branch, tag or commit. A run pins the commit at its
                              first start. Unset: main.'
                          uri:
                            type: string
                            minLength: 1
                            maxLength: 1024
                            x-kubernetes-validations:
                            - rule: self.matches(r'^(.*://.*)$')
                              message: a plain path works only with `tunewright run`; on a cluster use
                                pvc://, s3://, gs:// or az://
                            - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                              message: a URI cannot contain '..'; write the full path
                            - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*|@[^/@]+/?)?)$'')'
                              message: write it as s3://bucket/path, gs://bucket/path, az://container/path
                                or pvc://claim/path
                            description: 'Instead of name: a folder written by peft''s save_pretrained,
                              or a published version.'
                        x-kubernetes-validations:
                        - rule: (has(self.name) || has(self.uri))
                          message: set name (an adapter on the Hub) or uri (a folder)
                        - rule: '!(has(self.name) && has(self.uri))'
                          message: name and uri cannot both be set; remove one of them
                          fieldPath: .uri
                        - rule: '!(has(self.uri) && has(self.revision))'
                          message: uri and revision cannot both be set; remove one of them
                          fieldPath: .revision
                        description: A LoRA adapter to load on the model. The base model named in its
                          config is ignored.
                      endpoint:
                        type: object
                        properties:
                          url:
                            type: string
                            maxLength: 512
                            x-kubernetes-validations:
                            - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                              message: write it as https://host/v1, with no password or query; name a
                                key in apiKeyEnv
                            description: The API's base URL, such as https://api.openai.com/v1. Redirects
                              are not followed.
                          model:
                            type: string
                            minLength: 1
                            maxLength: 256
                            description: The model's name at that server.
                          apiKeyEnv:
                            type: string
                            maxLength: 128
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([A-Z_][A-Z0-9_]*)$')
                              message: write the name of a variable, such as OPENAI_API_KEY, and never
                                the key itself
                            description: 'The environment variable with the key, from pod.env or pod.envFrom.
                              Unset: no key is sent.'
                          concurrency:
                            type: integer
                            maximum: 1024
                            minimum: 1
                            description: 'The most requests in flight, over the whole job. Default: 16.'
                        required:
                        - url
                        - model
                        x-kubernetes-validations:
                        - rule: '!(has(self.url) && self.url.matches(''/(completions|responses)/?$''))'
                          message: write the base URL, which usually ends in /v1
                          fieldPath: .url
                        description: 'Instead of name: a model behind OpenAI''s chat API. The job sends
                          it the rows'' prompts.'
                      column:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'Instead of name: the column of the scored rows that has a model''s
                          recorded answers. An empty cell is a row that it has not answered.'
                    x-kubernetes-validations:
                    - rule: (has(self.name) || has(self.uri) || has(self.from) || has(self.endpoint) ||
                        has(self.column))
                      message: set name (a model on the Hub), uri (a folder), from (another job), endpoint
                        or column
                    - rule: '!(has(self.name) && has(self.uri))'
                      message: name and uri cannot both be set; remove one of them
                      fieldPath: .uri
                    - rule: '!(has(self.from) && (has(self.name) || has(self.uri)))'
                      message: from cannot be combined with name or uri; remove one of them
                      fieldPath: .from
                    - rule: '!(has(self.revision) && !(has(self.name)))'
                      message: revision applies only to a Hub name; remove it
                      fieldPath: .revision
                    - rule: '!(has(self.from) && has(self.adapter))'
                      message: adapter cannot be combined with from; remove adapter, or use name or uri
                      fieldPath: .adapter
                    - rule: '!(has(self.endpoint) && (has(self.name) || has(self.uri) || has(self.from)
                        || has(self.adapter)))'
                      message: endpoint cannot be combined with name, uri, from or adapter; remove one
                        of them
                      fieldPath: .endpoint
                    - rule: '!(has(self.column) && (has(self.name) || has(self.uri) || has(self.from)
                        || has(self.adapter)))'
                      message: column cannot be combined with name, uri, from or adapter; remove one of
                        them
                      fieldPath: .column
                    - rule: '!(has(self.endpoint) && has(self.column))'
                      message: endpoint and column cannot both be set; remove one of them
                      fieldPath: .column
                    description: 'The model to compare with, such as the one in production. Unset: the
                      starting model.'
                  require:
                    type: array
                    items:
                      type: object
                      properties:
                        metric:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                            message: start with a lowercase letter, and use only letters, digits and _
                          description: One of metrics, custom or judges. Under dpo and orpo, also preferenceAccuracy.
                            Under grpo, also reward, a reward's name, or environment.
                        suite:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z0-9][-_a-z0-9]*)$')
                            message: use lowercase letters and digits, and '-' or '_' after those
                          description: 'The entry of suites whose metric this is. Unset: the job''s own
                            rows.'
                        atLeast:
                          type: number
                          description: The lowest score that passes.
                        beatsBaseline:
                          type: boolean
                          description: 'Passes if the 95% confidence interval of the gain over the baseline
                            lies above zero, also with the answers that the baseline could not give counted
                            as right. Default: false.'
                        maxDrop:
                          type: number
                          minimum: 0
                          description: How far the score may fall below the baseline's, in the metric's
                            own units. Passes if the gain's interval lies above minus this, with the baseline's
                            answers counted in the same way.
                      required:
                      - metric
                      x-kubernetes-validations:
                      - rule: (has(self.atLeast) || (has(self.beatsBaseline) && self.beatsBaseline ||
                          has(self.maxDrop)))
                        message: 'set atLeast, maxDrop, or beatsBaseline: true'
                      - rule: '!(has(self.maxDrop) && self.maxDrop >= 1.0 && has(self.metric) && self.metric
                          in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'', ''chrF'', ''jsonValid'',
                          ''number'', ''jsonFields'', ''toolCalls'', ''preferenceAccuracy''])'
                        message: built-in metrics range from 0 to 1; write 2 points as 0.02
                        fieldPath: .maxDrop
                      - rule: '!(has(self.metric) && self.metric == ''preferenceAccuracy'' && has(self.maxDrop))'
                        message: a baseline has no preferenceAccuracy; use atLeast
                        fieldPath: .maxDrop
                      - rule: '!(has(self.atLeast) && self.atLeast > 1.0 && has(self.metric) && self.metric
                          in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'', ''chrF'', ''jsonValid'',
                          ''number'', ''jsonFields'', ''toolCalls'', ''preferenceAccuracy''])'
                        message: built-in metrics range from 0 to 1; write 90% as 0.9
                        fieldPath: .atLeast
                      - rule: '!(has(self.metric) && self.metric == ''preferenceAccuracy'' && has(self.beatsBaseline)
                          && self.beatsBaseline)'
                        message: a baseline has no preferenceAccuracy; use atLeast
                        fieldPath: .beatsBaseline
                    maxItems: 16
                    description: Quality gates. Each needs 30 rows that the model has not seen. Unless
                      all pass, the job fails and keeps its result. Change them and runPolicy.retryToken
                      to decide again.
                  generation:
                    type: object
                    properties:
                      maxNewTokens:
                        type: integer
                        maximum: 1048576
                        minimum: 1
                        description: 'Maximum tokens to generate per row. Generation also stops at the
                          model''s context length. Default: 256.'
                      temperature:
                        type: number
                        maximum: 100
                        minimum: 0
                        description: 'The sampling temperature. 0 is greedy decoding. Default: 0.0.'
                      topP:
                        type: number
                        maximum: 1
                        exclusiveMinimum: true
                        description: 'Nucleus sampling: keep the most likely tokens up to this cumulative
                          probability.'
                        minimum: 0
                      topK:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Sample from this many of the most likely tokens.
                      seed:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'The sampling seed. It is combined with each row''s index. Default:
                          42.'
                      stop:
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                        maxItems: 16
                        description: Stop strings. The prediction ends before the first one that occurs.
                      choices:
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                        minItems: 1
                        maxItems: 1024
                        description: Every answer is one of these texts. Any reasoning before it is left
                          free.
                      probabilities:
                        type: boolean
                        description: 'Predicts the likeliest of choices, with no reasoning, and adds the
                          columns confidence and probabilities. Each choice counts with its stop token,
                          and together they add up to 1. Default: false.'
                      jsonSchema:
                        type: object
                        description: A JSON Schema that every answer fits, unless it is cut short. Properties
                          are written in the order of required, and then by name. Any reasoning before
                          the answer is left free.
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: '!(has(self.topP) && !(has(self.temperature) && self.temperature > 0.0))'
                      message: topP applies only to sampling; set temperature above 0, or remove topP
                      fieldPath: .topP
                    - rule: '!(has(self.topK) && !(has(self.temperature) && self.temperature > 0.0))'
                      message: topK applies only to sampling; set temperature above 0, or remove topK
                      fieldPath: .topK
                    - rule: '!(has(self.choices) && has(self.jsonSchema))'
                      message: choices and jsonSchema cannot both be set; remove one of them
                      fieldPath: .jsonSchema
                    - rule: '!(has(self.probabilities) && self.probabilities && !(has(self.choices)))'
                      message: probabilities are those of choices; list them, or remove probabilities
                      fieldPath: .probabilities
                    - rule: '!(has(self.probabilities) && self.probabilities && has(self.temperature)
                        && self.temperature > 0.0)'
                      message: with probabilities the prediction is the likeliest choice; remove temperature
                      fieldPath: .temperature
                    - rule: '!(has(self.stop) && size(self.stop) > 0 && (has(self.choices) || has(self.jsonSchema)))'
                      message: a stop string could cut a structured answer; remove stop
                      fieldPath: .stop
                    description: How the answers to score are generated.
                  selectBy:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                      message: start with a lowercase letter, and use only letters, digits and _
                    description: 'The metric that picks the best checkpoint, stops early, and ranks and
                      prunes trials: evalLoss; preferenceAccuracy under dpo and orpo; reward, the default
                      under grpo, or a reward''s name; or one of metrics, custom and judges, which generates
                      answers for the eval rows at each evaluation. Default: evalLoss.'
                  suites:
                    type: array
                    items:
                      type: object
                      properties:
                        metrics:
                          type: array
                          items:
                            enum:
                            - exactMatch
                            - macroF1
                            - minRecall
                            - rougeL
                            - chrF
                            - jsonValid
                            - number
                            - jsonFields
                            - toolCalls
                            type: string
                          maxItems: 16
                          description: Built-in metrics, each from 0 to 1. An answer that failed scores
                            0, and so does one that was cut short, except under rougeL and chrF.
                        custom:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                                maxLength: 63
                                x-kubernetes-validations:
                                - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                                  message: start with a lowercase letter, and use only letters, digits
                                    and _
                                - rule: '!(self in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'',
                                    ''chrF'', ''jsonValid'', ''number'', ''jsonFields'', ''toolCalls'',
                                    ''preferenceAccuracy'', ''evalLoss'', ''loss'', ''rewardMargin'',
                                    ''chosenLogprob'', ''rejectedLogprob'', ''baseChosenLogprob'', ''kl''])'
                                  message: a built-in metric has this name; choose another
                                description: The metric's name, in status.scores and under require and
                                  selectBy.
                              uri:
                                type: string
                                minLength: 1
                                maxLength: 1024
                                x-kubernetes-validations:
                                - rule: self.matches(r'^(.*://.*)$')
                                  message: a plain path works only with `tunewright run`; on a cluster
                                    use pvc://, s3://, gs:// or az://
                                - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                                  message: a URI cannot contain '..'; write the full path
                                - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)/.+|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[^/]+)$'')'
                                  message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                                    pvc://claim/path or configmap://name/key
                                description: 'A Python file that defines score(prediction: str, reference:
                                  str, row: dict) -> float, or a .json file with one of OpenAI''s graders.
                                  Higher is better. It can be corrected after the job has begun.'
                              endpoint:
                                type: object
                                properties:
                                  url:
                                    type: string
                                    maxLength: 512
                                    x-kubernetes-validations:
                                    - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                                      message: write it as https://host/v1, with no password or query;
                                        name a key in apiKeyEnv
                                    description: The API's base URL, such as https://api.openai.com/v1.
                                      Redirects are not followed.
                                  model:
                                    type: string
                                    minLength: 1
                                    maxLength: 256
                                    description: The model's name at that server.
                                  apiKeyEnv:
                                    type: string
                                    maxLength: 128
                                    x-kubernetes-validations:
                                    - rule: self.matches(r'^([A-Z_][A-Z0-9_]*)$')
                                      message: write the name of a variable, such as OPENAI_API_KEY, and
                                        never the key itself
                                    description: 'The environment variable with the key, from pod.env
                                      or pod.envFrom. Unset: no key is sent.'
                                  concurrency:
                                    type: integer
                                    maximum: 1024
                                    minimum: 1
                                    description: 'The most requests in flight, over the whole job. Default:
                                      16.'
                                required:
                                - url
                                - model
                                x-kubernetes-validations:
                                - rule: '!(has(self.url) && self.url.matches(''/(completions|responses)/?$''))'
                                  message: write the base URL, which usually ends in /v1
                                  fieldPath: .url
                                description: 'For a grader that asks a model: the one to ask, in place
                                  of the model that it names.'
                            required:
                            - name
                            - uri
                            x-kubernetes-validations:
                            - rule: '!(has(self.endpoint) && !(has(self.uri) && self.uri.endsWith(''.json'')))'
                              message: only a grader in a .json file asks a model; remove endpoint, or
                                use judges
                              fieldPath: .endpoint
                          maxItems: 16
                          description: Your own metrics. Their code runs in the job.
                        judges:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                                maxLength: 63
                                x-kubernetes-validations:
                                - rule: self.matches(r'^([a-z][a-zA-Z0-9_]*)$')
                                  message: start with a lowercase letter, and use only letters, digits
                                    and _
                                - rule: '!(self in [''exactMatch'', ''macroF1'', ''minRecall'', ''rougeL'',
                                    ''chrF'', ''jsonValid'', ''number'', ''jsonFields'', ''toolCalls'',
                                    ''preferenceAccuracy'', ''evalLoss'', ''loss'', ''rewardMargin'',
                                    ''chosenLogprob'', ''rejectedLogprob'', ''baseChosenLogprob'', ''kl''])'
                                  message: a built-in metric has this name; choose another
                                description: The metric's name, in status.scores and under require and
                                  selectBy.
                              endpoint:
                                type: object
                                properties:
                                  url:
                                    type: string
                                    maxLength: 512
                                    x-kubernetes-validations:
                                    - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                                      message: write it as https://host/v1, with no password or query;
                                        name a key in apiKeyEnv
                                    description: The API's base URL, such as https://api.openai.com/v1.
                                      Redirects are not followed.
                                  model:
                                    type: string
                                    minLength: 1
                                    maxLength: 256
                                    description: The model's name at that server.
                                  apiKeyEnv:
                                    type: string
                                    maxLength: 128
                                    x-kubernetes-validations:
                                    - rule: self.matches(r'^([A-Z_][A-Z0-9_]*)$')
                                      message: write the name of a variable, such as OPENAI_API_KEY, and
                                        never the key itself
                                    description: 'The environment variable with the key, from pod.env
                                      or pod.envFrom. Unset: no key is sent.'
                                  concurrency:
                                    type: integer
                                    maximum: 1024
                                    minimum: 1
                                    description: 'The most requests in flight, over the whole job. Default:
                                      16.'
                                required:
                                - url
                                - model
                                x-kubernetes-validations:
                                - rule: '!(has(self.url) && self.url.matches(''/(completions|responses)/?$''))'
                                  message: write the base URL, which usually ends in /v1
                                  fieldPath: .url
                                description: The model that judges.
                              prompt:
                                type: string
                                maxLength: 16384
                                x-kubernetes-validations:
                                - rule: self.matches('(^|[^{])[{]prediction}')
                                  message: the judge must see the answer; put {prediction} where it goes,
                                    in single braces
                                description: What it is asked, with {prediction}, and any of {prompt},
                                  {reference} and the row's columns. A line is added that lists the keys
                                  of scores.
                              scores:
                                type: object
                                maxProperties: 32
                                x-kubernetes-validations:
                                - rule: self.exists(a, self.exists(b, self[a] < self[b]))
                                  message: 'list at least two replies with different scores, as in {"yes":
                                    1, "no": 0}'
                                description: Each reply that it may give, with its score. Higher is better.
                                  Any other gets the lowest.
                                additionalProperties:
                                  type: number
                              maxNewTokens:
                                type: integer
                                maximum: 1048576
                                minimum: 1
                                description: 'The most tokens of a reply, with its reasoning. One that
                                  is cut short gives no score. Default: 4096.'
                            required:
                            - name
                            - endpoint
                            - prompt
                            - scores
                          maxItems: 8
                          description: Metrics whose score a model behind an endpoint gives.
                        name:
                          type: string
                          maxLength: 63
                          x-kubernetes-validations:
                          - rule: self.matches(r'^([a-z0-9][-_a-z0-9]*)$')
                            message: use lowercase letters and digits, and '-' or '_' after those
                          description: Its name in status.suites and under require.
                        data:
                          type: object
                          properties:
                            uri:
                              type: string
                              minLength: 1
                              maxLength: 1024
                              x-kubernetes-validations:
                              - rule: self.matches(r'^(.*://.*)$')
                                message: a plain path works only with `tunewright run`; on a cluster use
                                  pvc://, s3://, gs:// or az://, or hf://datasets/owner/name for the Hub
                              - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                                message: a URI cannot contain '..'; write the full path
                              - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                                  ]+/[^ ]*)$'')'
                                message: write it as s3://bucket/path, gs://bucket/path, az://container/path,
                                  pvc://claim/path, configmap://name/key, https://host/file or hf://datasets/owner/name
                              - rule: '!self.matches(r''^https://[^/]*@'')'
                                message: a password in a URL would appear in status and logs; copy the
                                  file to a bucket or a PVC
                              description: A file, folder or glob on s3://, gs://, az://, pvc:// or configmap://;
                                a file on https://; or a Hub dataset, as hf://datasets/owner/name.
                            config:
                              type: string
                              minLength: 1
                              maxLength: 200
                              description: The configuration (subset) of a Hub dataset, if it has several.
                            split:
                              type: string
                              minLength: 1
                              maxLength: 200
                              x-kubernetes-validations:
                              - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                                message: write a split name; for a slice, use limit
                              description: 'The split of a Hub dataset. Unset: train, validation or test,
                                to match this source; for input, the only split or else test.'
                            revision:
                              type: string
                              minLength: 1
                              maxLength: 200
                              description: 'The Hub branch, tag or commit. A run pins the commit at its
                                first start. Unset: main.'
                            skip:
                              type: integer
                              maximum: 2147483647
                              minimum: 0
                              description: 'Skip this many leading data rows, not counting the header.
                                Default: 0.'
                            limit:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                              description: Read at most this many rows, after any that are skipped.
                            fileType:
                              enum:
                              - csv
                              - json
                              - parquet
                              - arrow
                              - xlsx
                              - text
                              type: string
                              description: 'The file type. json includes JSON Lines. Unset: detected from
                                content and extension.'
                            csv:
                              type: object
                              properties:
                                delimiter:
                                  type: string
                                  maxLength: 8
                                  x-kubernetes-validations:
                                  - rule: self.matches(r'^([^"\r\n])$')
                                    message: write one character, such as ";", or "\t" in double quotes
                                  description: 'The field delimiter. Unset: comma, semicolon, tab or pipe,
                                    detected from the header.'
                                encoding:
                                  type: string
                                  minLength: 1
                                  maxLength: 200
                                  description: 'The text encoding, such as cp1252 or shift_jis. A byte
                                    order mark overrides it. Unset: UTF-8.'
                                quoted:
                                  type: boolean
                                  description: 'Whether double quotes enclose fields. If false they are
                                    literal text, as in many TSV files. Default: true.'
                                multiline:
                                  type: boolean
                                  description: 'Confirms that a quoted field is one cell even if each
                                    of its lines looks like a row. If false, such a field fails the job,
                                    since stray quotes join rows in the same way. Default: false.'
                                columns:
                                  type: array
                                  items:
                                    type: string
                                    minLength: 1
                                    maxLength: 200
                                  minItems: 1
                                  maxItems: 256
                                  description: The names of all columns, for a table without a header.
                                    Its first row is then data.
                              description: Parsing options for CSV and TSV files.
                            sheet:
                              type: string
                              minLength: 1
                              maxLength: 200
                              description: 'The sheet of an xlsx file. Unset: the only visible sheet with
                                the required columns.'
                          required:
                          - uri
                          x-kubernetes-validations:
                          - rule: '!(has(self.config) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                            message: config applies only to an hf://datasets/ URI; remove it
                            fieldPath: .config
                          - rule: '!(has(self.split) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                            message: split applies only to an hf://datasets/ URI; remove it
                            fieldPath: .split
                          - rule: '!(has(self.revision) && !(has(self.uri) && self.uri.startsWith(''hf://'')))'
                            message: revision applies only to an hf://datasets/ URI; remove it
                            fieldPath: .revision
                          description: Its rows, each with a prompt and a reference. If they change, the
                            job scores again.
                        columns:
                          type: object
                          properties:
                            prompt:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The prompt column.
                            completion:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The completion column, which the model is trained to generate.
                            messages:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The column with a list of chat messages.
                            text:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: The plain text column. Under classification, the text to classify.
                            chosen:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For preference tuning: the column with the better answer of
                                a pair.'
                            rejected:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For preference tuning: the column with the worse answer.'
                            label:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'For kto: the column that says whether the answer is good:
                                true or false, 1 or 0, yes or no. For classification: the column with
                                each row''s label, or with a list of labels.'
                            images:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: 'The column with an image or a list of them: paths, URLs, data:
                                URLs or bytes. Unset: image or images, or a metadata file''s file_name,
                                if it holds images.'
                          x-kubernetes-validations:
                          - rule: ([((has(self.prompt) || has(self.completion)) || !(has(self.messages))
                              && !(has(self.text) && has(self.label)) && (has(self.chosen) || has(self.rejected)
                              || has(self.label))), has(self.messages), has(self.text)].exists_one(set,
                              set) || has(self.images) && !((has(self.prompt) || has(self.completion)
                              || has(self.messages) || has(self.text) || has(self.chosen) || has(self.rejected)
                              || has(self.label))))
                            message: 'name the columns of one format: prompt and completion, or messages,
                              or text'
                          - rule: '!((has(self.chosen) || has(self.rejected)) && (has(self.completion)
                              || has(self.label)))'
                            message: a row has a pair or one answer; name chosen and rejected, or completion
                              and label
                          - rule: '!(has(self.chosen) && has(self.rejected) && self.chosen == self.rejected)'
                            message: chosen and rejected are the same column; name two
                            fieldPath: .rejected
                          - rule: '!(has(self.prompt) && has(self.completion) && self.prompt == self.completion)'
                            message: prompt and completion are the same column; to train on one column,
                              set it as text
                            fieldPath: .completion
                          description: 'Custom column names: prompt and completion, or messages. Unset:
                            detected.'
                        promptTemplate:
                          type: string
                          maxLength: 16384
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                            message: name at least one column, as in {question}, and escape other braces
                              by doubling them
                          description: Builds the prompt from column names in braces. data.promptTemplate
                            does not apply.
                        systemPrompt:
                          type: string
                          maxLength: 16384
                          description: The system message for rows that have none, for both models. data.systemPrompt
                            does not apply. An empty string confirms that there is none.
                        generation:
                          type: object
                          properties:
                            maxNewTokens:
                              type: integer
                              maximum: 1048576
                              minimum: 1
                              description: 'Maximum tokens to generate per row. Generation also stops
                                at the model''s context length. Default: 256.'
                            temperature:
                              type: number
                              maximum: 100
                              minimum: 0
                              description: 'The sampling temperature. 0 is greedy decoding. Default: 0.0.'
                            topP:
                              type: number
                              maximum: 1
                              exclusiveMinimum: true
                              description: 'Nucleus sampling: keep the most likely tokens up to this cumulative
                                probability.'
                              minimum: 0
                            topK:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                              description: Sample from this many of the most likely tokens.
                            seed:
                              type: integer
                              maximum: 2147483647
                              minimum: 0
                              description: 'The sampling seed. It is combined with each row''s index.
                                Default: 42.'
                            stop:
                              type: array
                              items:
                                type: string
                                minLength: 1
                                maxLength: 256
                              maxItems: 16
                              description: Stop strings. The prediction ends before the first one that
                                occurs.
                            choices:
                              type: array
                              items:
                                type: string
                                minLength: 1
                                maxLength: 256
                              minItems: 1
                              maxItems: 1024
                              description: Every answer is one of these texts. Any reasoning before it
                                is left free.
                            probabilities:
                              type: boolean
                              description: 'Predicts the likeliest of choices, with no reasoning, and
                                adds the columns confidence and probabilities. Each choice counts with
                                its stop token, and together they add up to 1. Default: false.'
                            jsonSchema:
                              type: object
                              description: A JSON Schema that every answer fits, unless it is cut short.
                                Properties are written in the order of required, and then by name. Any
                                reasoning before the answer is left free.
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - rule: '!(has(self.topP) && !(has(self.temperature) && self.temperature > 0.0))'
                            message: topP applies only to sampling; set temperature above 0, or remove
                              topP
                            fieldPath: .topP
                          - rule: '!(has(self.topK) && !(has(self.temperature) && self.temperature > 0.0))'
                            message: topK applies only to sampling; set temperature above 0, or remove
                              topK
                            fieldPath: .topK
                          - rule: '!(has(self.choices) && has(self.jsonSchema))'
                            message: choices and jsonSchema cannot both be set; remove one of them
                            fieldPath: .jsonSchema
                          - rule: '!(has(self.probabilities) && self.probabilities && !(has(self.choices)))'
                            message: probabilities are those of choices; list them, or remove probabilities
                            fieldPath: .probabilities
                          - rule: '!(has(self.probabilities) && self.probabilities && has(self.temperature)
                              && self.temperature > 0.0)'
                            message: with probabilities the prediction is the likeliest choice; remove
                              temperature
                            fieldPath: .temperature
                          - rule: '!(has(self.stop) && size(self.stop) > 0 && (has(self.choices) || has(self.jsonSchema)))'
                            message: a stop string could cut a structured answer; remove stop
                            fieldPath: .stop
                          description: How both models' answers are generated. evaluation.generation does
                            not apply.
                      required:
                      - name
                      - data
                      x-kubernetes-validations:
                      - rule: ((has(self.metrics) && size(self.metrics) > 0 || has(self.custom) && size(self.custom)
                          > 0) || has(self.judges) && size(self.judges) > 0)
                        message: list at least one metric, under metrics, custom or judges
                      - rule: '!has(self.custom) || self.custom.all(a, self.custom.exists_one(b, a.name
                          == b.name))'
                        message: two scorers have the same name; rename one
                        fieldPath: .custom
                      - rule: '!has(self.judges) || self.judges.all(a, self.judges.exists_one(b, a.name
                          == b.name))'
                        message: two judges have the same name; rename one
                        fieldPath: .judges
                      - rule: '!has(self.judges) || !has(self.custom) || self.judges.all(j, self.custom.all(c,
                          c.name != j.name))'
                        message: a judge and a scorer have the same name; rename one
                        fieldPath: .judges
                      - rule: '!((has(self.columns) && has(self.columns.text) || has(self.columns) &&
                          has(self.columns.chosen) || has(self.columns) && has(self.columns.rejected)
                          || has(self.columns) && has(self.columns.label)))'
                        message: a suite has prompts with references; name prompt and completion, or messages
                        fieldPath: .columns
                      - rule: '!(has(self.promptTemplate) && (has(self.columns) && has(self.columns.prompt)
                          || has(self.columns) && has(self.columns.messages)))'
                        message: promptTemplate and a column both set the prompt; remove one of them
                        fieldPath: .promptTemplate
                    maxItems: 16
                    description: Further test sets, such as one of general skills. Both models answer
                      each, with its own prompts, metrics and decoding.
                x-kubernetes-validations:
                - rule: '!has(self.custom) || self.custom.all(a, self.custom.exists_one(b, a.name == b.name))'
                  message: two scorers have the same name; rename one
                  fieldPath: .custom
                - rule: '!has(self.judges) || self.judges.all(a, self.judges.exists_one(b, a.name == b.name))'
                  message: two judges have the same name; rename one
                  fieldPath: .judges
                - rule: '!has(self.judges) || !has(self.custom) || self.judges.all(j, self.custom.all(c,
                    c.name != j.name))'
                  message: a judge and a scorer have the same name; rename one
                  fieldPath: .judges
                - rule: '!has(self.suites) || self.suites.all(a, self.suites.exists_one(b, a.name == b.name))'
                  message: two suites have the same name; rename one
                  fieldPath: .suites
                - rule: '!has(self.require) || self.require.all(r, !has(r.suite) || has(self.suites) &&
                    self.suites.exists(s, s.name == r.suite && true))'
                  message: no suite has that name; add it under suites
                  fieldPath: .require
                - rule: '!has(self.require) || self.require.all(r, !has(r.suite) || has(self.suites) &&
                    self.suites.exists(s, s.name == r.suite && (has(s.metrics) && r.metric in s.metrics
                    || has(s.custom) && s.custom.exists(c, c.name == r.metric) || has(s.judges) && s.judges.exists(j,
                    j.name == r.metric))))'
                  message: a required metric is not computed in its suite; list it under that suite's
                    metrics
                  fieldPath: .require
                description: Scores the export's answers against a baseline's, on the test rows or else
                  the eval rows.
              tracking:
                type: object
                properties:
                  mlflow:
                    type: object
                    properties:
                      trackingUri:
                        type: string
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(https?://[^/@ ]+(/[^ ]*)?)$')
                          message: write it as http://host:port or https://host; put credentials in pod.env,
                            as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD
                        description: The URL of the MLflow tracking server.
                      experiment:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'The MLflow experiment. It is created if it does not exist. Default:
                          tunewright.'
                    required:
                    - trackingUri
                    description: Log parameters, metrics and the model URI to MLflow. An MLflow outage
                      does not stop the job.
                  wandb:
                    type: object
                    properties:
                      project:
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([^/\\#?%:]+)$')
                          message: 'a name in W&B has none of / \ # ? % :'
                        description: 'The project. It is created if it does not exist. Default: tunewright.'
                      entity:
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([^/\\#?%:]+)$')
                          message: 'a name in W&B has none of / \ # ? % :'
                        description: 'The team or user that owns the project. Unset: the default one of
                          the key.'
                    description: The same for Weights & Biases. Set WANDB_API_KEY, and any WANDB_BASE_URL
                      or WANDB_MODE, through pod.
                  tensorboard:
                    type: object
                    properties: {}
                    description: Set it to {} to have event files written to tensorboard/ in the run directory.
                description: Experiment tracking, in addition to metrics.jsonl in the run directory.
              publish:
                type: object
                properties:
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3://, gs:// or az://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs|az)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path, az://container/path or
                        pvc://claim/path
                    description: 'A folder for a copy: s3://, gs://, az:// or pvc://claim/path. It must
                      be new or empty, unless alias is set.'
                  alias:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z][-_a-z0-9]*)$')
                      message: start with a letter, and use a to z, digits, '-' and '_'
                    - rule: '!self.matches(r''^(latest|main|v[0-9]+)$'')'
                      message: latest, main and names such as v3 are reserved; use one such as production
                    description: 'With it, uri holds numbered versions (v1/, v2/, ...), and this alias
                      is moved to the new one last: there, and in each other target. A job whose data
                      and spec are those of the alias''s last verdict ends without training.'
                  hub:
                    type: object
                    properties:
                      repo:
                        type: string
                        maxLength: 192
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-zA-Z0-9_]([-._a-zA-Z0-9]*[a-zA-Z0-9_])?/[a-zA-Z0-9_]([-._a-zA-Z0-9]*[a-zA-Z0-9_])?)$')
                          message: write it as owner/name
                        description: The model repository. It is created if it does not exist.
                      tag:
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([a-zA-Z0-9_]|[{]version[}])([-._a-zA-Z0-9]|[{]version[}]){0,127})$')
                          message: use letters, digits, '-', '_' and '.'
                        description: A tag for the commit. Without one, the repository must hold no other
                          model. With publish.alias it contains {version}, and is v{version} if unset.
                      private:
                        type: boolean
                        description: 'Create the repository as private, and refuse one that is public.
                          Default: true.'
                    required:
                    - repo
                    description: One commit on the Hugging Face Hub, with the token in HF_TOKEN.
                  oci:
                    type: object
                    properties:
                      ref:
                        type: string
                        maxLength: 512
                        x-kubernetes-validations:
                        - rule: self.matches(r'^((localhost|[-a-zA-Z0-9]+([.][-a-zA-Z0-9]+)+|[-.a-zA-Z0-9]+:[0-9]+)(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)+:([a-zA-Z0-9_]|[{]version[}])([-._a-zA-Z0-9]|[{]version[}]){0,127})$')
                          message: write it as registry.example.com/repository:tag, with no scheme and
                            the repository in lower case
                        description: The image's registry, repository and tag. The files are under /models
                          in it. With publish.alias the tag contains {version}, which stands for the version's
                          number.
                      secretName:
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                          message: use lower-case letters and digits, with '-' or '.' between them
                        description: A kubernetes.io/dockerconfigjson Secret with the login. A local run
                          uses Docker's own.
                      insecure:
                        type: boolean
                        description: 'Use plain HTTP. Default: false.'
                    required:
                    - ref
                    description: An image, for Kubernetes image volumes and KServe.
                  mlflow:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([^/:@ ]([^/:@]*[^/:@ ])?)$')
                          message: use no '/', ':' or '@', and no space at either end
                        description: The registered model. It is created if it does not exist.
                      alias:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-_a-zA-Z0-9]+)$')
                          message: use letters, digits, '-' and '_'
                        - rule: '!self.matches(r''^(?i)(latest|v[0-9]+)$'')'
                          message: MLflow reserves latest, and names such as v3; use one such as candidate
                        description: An alias that is moved to the new version.
                    required:
                    - name
                    description: A version in the model registry of tracking.mlflow.
                x-kubernetes-validations:
                - rule: '!(has(self.alias) && !(has(self.uri)))'
                  message: set uri, the folder that holds the versions
                  fieldPath: .alias
                - rule: '!(has(self.alias) && has(self.oci) && has(self.oci.ref) && !(has(self.oci) &&
                    has(self.oci.ref) && self.oci.ref.contains(''{version}'')))'
                  message: each version needs a tag of its own; write the tag as v{version}
                  fieldPath: .oci.ref
                - rule: '!(!(has(self.alias)) && has(self.oci) && has(self.oci.ref) && self.oci.ref.contains(''{version}''))'
                  message: versions are numbered only with publish.alias; set that, or write a fixed tag
                  fieldPath: .oci.ref
                - rule: '!(has(self.alias) && has(self.hub) && has(self.hub.tag) && !(has(self.hub) &&
                    has(self.hub.tag) && self.hub.tag.contains(''{version}'')))'
                  message: each version needs a tag of its own; write the tag as v{version}
                  fieldPath: .hub.tag
                - rule: '!(!(has(self.alias)) && has(self.hub) && has(self.hub.tag) && self.hub.tag.contains(''{version}''))'
                  message: versions are numbered only with publish.alias; set that, or write a fixed tag
                  fieldPath: .hub.tag
                - rule: '!(has(self.alias) && has(self.mlflow) && has(self.mlflow.alias))'
                  message: publish.alias is moved in MLflow too; remove this one
                  fieldPath: .mlflow.alias
                description: 'Where the model goes once it is verified and evaluation.require holds: the
                  quantized model with output.quantization, the merged one with output.merge, and else
                  the export as it is. Changes apply from the next attempt.'
              search:
                type: object
                properties:
                  space:
                    type: object
                    properties:
                      method:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              enum:
                              - lora
                              - full
                              type: string
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.method to try.
                      lora.rank:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 4096
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 4096
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 4096
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 4096
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 4096
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.lora.rank to try.
                      lora.alpha:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.lora.alpha to try.
                      lora.alphaRatio:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.lora.alphaRatio to try.
                      lora.dropout:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              minimum: 0
                              exclusiveMaximum: true
                              maximum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.lora.dropout to try.
                      lora.targetModules:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: array
                              items:
                                type: string
                                minLength: 1
                                maxLength: 256
                              minItems: 1
                              maxItems: 256
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.lora.targetModules to try.
                      lora.targetExperts:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: boolean
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.lora.targetExperts to try.
                      lora.dora:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: boolean
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.lora.dora to try.
                      trainVision:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: boolean
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.trainVision to try.
                      preference.beta:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1000
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.preference.beta to try.
                      preference.sftWeight:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1000
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.preference.sftWeight to try.
                      preference.desirableWeight:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1000
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.preference.desirableWeight to try.
                      preference.undesirableWeight:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1000
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1000
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.preference.undesirableWeight to try.
                      rollout.numGenerations:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 1024
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1024
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1024
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1024
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1024
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.rollout.numGenerations to try.
                      rollout.maxNewTokens:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 1048576
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1048576
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1048576
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1048576
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1048576
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.rollout.maxNewTokens to try.
                      rollout.temperature:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 100
                              minimum: 0.01
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 100
                                minimum: 0.01
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 100
                                minimum: 0.01
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 100
                                minimum: 0.01
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 100
                                minimum: 0.01
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.rollout.temperature to try.
                      grpo.beta:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1000
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1000
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.grpo.beta to try.
                      grpo.scaleRewards:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              enum:
                              - group
                              - none
                              type: string
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.grpo.scaleRewards to try.
                      classification.classWeights:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              enum:
                              - none
                              - balanced
                              type: string
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.classification.classWeights to try.
                      learningRate:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                maximum: 1
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.learningRate to try.
                      scheduler:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              enum:
                              - linear
                              - cosine
                              - constant
                              type: string
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.scheduler to try.
                      warmupSteps:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.warmupSteps to try.
                      adam.beta1:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              minimum: 0
                              exclusiveMaximum: true
                              maximum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.adam.beta1 to try.
                      adam.beta2:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              minimum: 0
                              exclusiveMaximum: true
                              maximum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The smallest value.
                                maximum: 1
                              max:
                                type: number
                                minimum: 0
                                exclusiveMaximum: true
                                description: The largest value.
                                maximum: 1
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.adam.beta2 to try.
                      adam.epsilon:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              exclusiveMinimum: true
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                exclusiveMinimum: true
                                description: The smallest value.
                                minimum: 0
                              max:
                                type: number
                                exclusiveMinimum: true
                                description: The largest value.
                                minimum: 0
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.adam.epsilon to try.
                      weightDecay:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              maximum: 1
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                maximum: 1
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                maximum: 1
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.weightDecay to try.
                      maxGradNorm:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.maxGradNorm to try.
                      batchSize:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.batchSize to try.
                      epochs:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.epochs to try.
                      maxSteps:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.maxSteps to try.
                      evalEverySteps:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.evalEverySteps to try.
                      earlyStopping.patience:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.earlyStopping.patience to try.
                      earlyStopping.minDelta:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: number
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample uniformly from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: number
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: number
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.earlyStopping.minDelta to try.
                      checkpointEverySteps:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.checkpointEverySteps to try.
                      checkpointEverySeconds:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.checkpointEverySeconds to try.
                      keepCheckpoints:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 1000
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1000
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1000
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 1000
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 1000
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.keepCheckpoints to try.
                      logEverySteps:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.logEverySteps to try.
                      precision:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              enum:
                              - auto
                              - fp32
                              - bf16
                              - fp16
                              type: string
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                        required:
                        - choice
                        description: The values of training.precision to try.
                      seed:
                        type: object
                        properties:
                          choice:
                            type: array
                            items:
                              type: integer
                              maximum: 2147483647
                              minimum: 0
                            minItems: 1
                            maxItems: 64
                            description: The values to choose from.
                          uniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The largest value.
                              step:
                                type: integer
                                maximum: 2147483647
                                minimum: 1
                                description: 'The increment between values, starting at min. Default:
                                  1.'
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            description: Sample integers from a range.
                          logUniform:
                            type: object
                            properties:
                              min:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The smallest value.
                              max:
                                type: integer
                                maximum: 2147483647
                                minimum: 0
                                description: The largest value.
                            required:
                            - min
                            - max
                            x-kubernetes-validations:
                            - rule: self.min < self.max
                              message: the range is empty; make max larger than min, or use choice
                              fieldPath: .max
                            - rule: double(self.min) > 0.0
                              message: a logUniform range must be above zero; raise min, or use uniform
                              fieldPath: .min
                            description: Sample from a range, uniformly on a log scale.
                        x-kubernetes-validations:
                        - rule: '[has(self.choice), has(self.uniform), has(self.logUniform)].exists_one(set,
                            set)'
                          message: set exactly one of choice, uniform and logUniform
                        description: The values of training.seed to try.
                    x-kubernetes-validations:
                    - rule: (has(self.method) || has(self.lora__dot__rank) || has(self.lora__dot__alpha)
                        || has(self.lora__dot__alphaRatio) || has(self.lora__dot__dropout) || has(self.lora__dot__targetModules)
                        || has(self.lora__dot__targetExperts) || has(self.lora__dot__dora) || has(self.trainVision)
                        || has(self.preference__dot__beta) || has(self.preference__dot__sftWeight) ||
                        has(self.preference__dot__desirableWeight) || has(self.preference__dot__undesirableWeight)
                        || has(self.rollout__dot__numGenerations) || has(self.rollout__dot__maxNewTokens)
                        || has(self.rollout__dot__temperature) || has(self.grpo__dot__beta) || has(self.grpo__dot__scaleRewards)
                        || has(self.classification__dot__classWeights) || has(self.learningRate) || has(self.scheduler)
                        || has(self.warmupSteps) || has(self.adam__dot__beta1) || has(self.adam__dot__beta2)
                        || has(self.adam__dot__epsilon) || has(self.weightDecay) || has(self.maxGradNorm)
                        || has(self.batchSize) || has(self.epochs) || has(self.maxSteps) || has(self.evalEverySteps)
                        || has(self.earlyStopping__dot__patience) || has(self.earlyStopping__dot__minDelta)
                        || has(self.checkpointEverySteps) || has(self.checkpointEverySeconds) || has(self.keepCheckpoints)
                        || has(self.logEverySteps) || has(self.precision) || has(self.seed))
                      message: name at least one setting by its path under training, such as lora.rank
                    - rule: '!(has(self.epochs) && has(self.maxSteps))'
                      message: epochs and maxSteps cannot both be searched; remove one of them
                    - rule: '!(has(self.lora__dot__alpha) && has(self.lora__dot__alphaRatio))'
                      message: lora.alpha and lora.alphaRatio cannot both be searched; remove one of them
                    description: The search space, keyed by each setting's path under training. It overrides
                      values set there.
                  algorithm:
                    enum:
                    - random
                    - grid
                    - optuna
                    type: string
                    description: 'The search algorithm: random search, grid search, or Optuna''s TPE.
                      Default: random.'
                  trials:
                    type: integer
                    maximum: 10000
                    minimum: 1
                    description: 'The number of trials. No configuration runs twice. Unset: 10, or the
                      entire grid.'
                  asha:
                    type: object
                    properties:
                      gracePeriod:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: 'How many evaluations a trial gets before it can be pruned. Default:
                          1.'
                      reductionFactor:
                        type: number
                        maximum: 64
                        minimum: 1.1
                        description: 'About one in this many trials continues at each rung. The first
                          rung is at gracePeriod evaluations, and each further one at this multiple of
                          the last. Default: 3.0.'
                    description: 'Prune poorly performing trials with ASHA. Unset: every trial runs to
                      completion.'
                  maxFailedTrials:
                    type: integer
                    maximum: 10000
                    minimum: 0
                    description: 'The sweep fails if more trials than this diverge or crash. Unset: half
                      of the trials.'
                  timeBudgetSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'The time budget of the search. When it runs out, running trials are
                      evaluated and stopped, no more start, and the best is exported. Unset: no limit.'
                  seed:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'The seed for sampling trials. Default: 42.'
                required:
                - space
                x-kubernetes-validations:
                - rule: '!(has(self.algorithm) && self.algorithm == ''grid'' && (has(self.space) && has(self.space.lora__dot__rank)
                    && has(self.space.lora__dot__rank.logUniform) || has(self.space) && has(self.space.lora__dot__alpha)
                    && has(self.space.lora__dot__alpha.uniform) || has(self.space) && has(self.space.lora__dot__alpha)
                    && has(self.space.lora__dot__alpha.logUniform) || has(self.space) && has(self.space.lora__dot__alphaRatio)
                    && has(self.space.lora__dot__alphaRatio.uniform) || has(self.space) && has(self.space.lora__dot__alphaRatio)
                    && has(self.space.lora__dot__alphaRatio.logUniform) || has(self.space) && has(self.space.lora__dot__dropout)
                    && has(self.space.lora__dot__dropout.uniform) || has(self.space) && has(self.space.lora__dot__dropout)
                    && has(self.space.lora__dot__dropout.logUniform) || has(self.space) && has(self.space.preference__dot__beta)
                    && has(self.space.preference__dot__beta.uniform) || has(self.space) && has(self.space.preference__dot__beta)
                    && has(self.space.preference__dot__beta.logUniform) || has(self.space) && has(self.space.preference__dot__sftWeight)
                    && has(self.space.preference__dot__sftWeight.uniform) || has(self.space) && has(self.space.preference__dot__sftWeight)
                    && has(self.space.preference__dot__sftWeight.logUniform) || has(self.space) && has(self.space.preference__dot__desirableWeight)
                    && has(self.space.preference__dot__desirableWeight.uniform) || has(self.space) &&
                    has(self.space.preference__dot__desirableWeight) && has(self.space.preference__dot__desirableWeight.logUniform)
                    || has(self.space) && has(self.space.preference__dot__undesirableWeight) && has(self.space.preference__dot__undesirableWeight.uniform)
                    || has(self.space) && has(self.space.preference__dot__undesirableWeight) && has(self.space.preference__dot__undesirableWeight.logUniform)
                    || has(self.space) && has(self.space.rollout__dot__numGenerations) && has(self.space.rollout__dot__numGenerations.logUniform)
                    || has(self.space) && has(self.space.rollout__dot__maxNewTokens) && has(self.space.rollout__dot__maxNewTokens.logUniform)
                    || has(self.space) && has(self.space.rollout__dot__temperature) && has(self.space.rollout__dot__temperature.uniform)
                    || has(self.space) && has(self.space.rollout__dot__temperature) && has(self.space.rollout__dot__temperature.logUniform)
                    || has(self.space) && has(self.space.grpo__dot__beta) && has(self.space.grpo__dot__beta.uniform)
                    || has(self.space) && has(self.space.grpo__dot__beta) && has(self.space.grpo__dot__beta.logUniform)
                    || has(self.space) && has(self.space.learningRate) && has(self.space.learningRate.uniform)
                    || has(self.space) && has(self.space.learningRate) && has(self.space.learningRate.logUniform)
                    || has(self.space) && has(self.space.warmupSteps) && has(self.space.warmupSteps.logUniform)
                    || has(self.space) && has(self.space.adam__dot__beta1) && has(self.space.adam__dot__beta1.uniform)
                    || has(self.space) && has(self.space.adam__dot__beta1) && has(self.space.adam__dot__beta1.logUniform)
                    || has(self.space) && has(self.space.adam__dot__beta2) && has(self.space.adam__dot__beta2.uniform)
                    || has(self.space) && has(self.space.adam__dot__beta2) && has(self.space.adam__dot__beta2.logUniform)
                    || has(self.space) && has(self.space.adam__dot__epsilon) && has(self.space.adam__dot__epsilon.uniform)
                    || has(self.space) && has(self.space.adam__dot__epsilon) && has(self.space.adam__dot__epsilon.logUniform)
                    || has(self.space) && has(self.space.weightDecay) && has(self.space.weightDecay.uniform)
                    || has(self.space) && has(self.space.weightDecay) && has(self.space.weightDecay.logUniform)
                    || has(self.space) && has(self.space.maxGradNorm) && has(self.space.maxGradNorm.uniform)
                    || has(self.space) && has(self.space.maxGradNorm) && has(self.space.maxGradNorm.logUniform)
                    || has(self.space) && has(self.space.batchSize) && has(self.space.batchSize.logUniform)
                    || has(self.space) && has(self.space.epochs) && has(self.space.epochs.logUniform)
                    || has(self.space) && has(self.space.maxSteps) && has(self.space.maxSteps.logUniform)
                    || has(self.space) && has(self.space.evalEverySteps) && has(self.space.evalEverySteps.logUniform)
                    || has(self.space) && has(self.space.earlyStopping__dot__patience) && has(self.space.earlyStopping__dot__patience.logUniform)
                    || has(self.space) && has(self.space.earlyStopping__dot__minDelta) && has(self.space.earlyStopping__dot__minDelta.uniform)
                    || has(self.space) && has(self.space.earlyStopping__dot__minDelta) && has(self.space.earlyStopping__dot__minDelta.logUniform)
                    || has(self.space) && has(self.space.checkpointEverySteps) && has(self.space.checkpointEverySteps.logUniform)
                    || has(self.space) && has(self.space.checkpointEverySeconds) && has(self.space.checkpointEverySeconds.logUniform)
                    || has(self.space) && has(self.space.keepCheckpoints) && has(self.space.keepCheckpoints.logUniform)
                    || has(self.space) && has(self.space.logEverySteps) && has(self.space.logEverySteps.logUniform)
                    || has(self.space) && has(self.space.seed) && has(self.space.seed.logUniform)))'
                  message: grid search supports only choice and integer uniform; list the values, or use
                    another algorithm
                  fieldPath: .space
                description: The search space, search algorithm and pruning.
            required:
            - model
            - data
            - search
            x-kubernetes-validations:
            - rule: '!(has(self.publish) && has(self.publish.mlflow) && !(has(self.tracking) && has(self.tracking.mlflow)))'
              message: the registry is that of the tracking server; set tracking.mlflow.trackingUri
              fieldPath: .publish.mlflow
            - rule: '!(has(self.model) && has(self.model.quantization) && has(self.training) && has(self.training.method)
                && self.training.method == ''full'')'
              message: quantized weights cannot be trained; use training.method lora, or remove quantization
              fieldPath: .model.quantization
            - rule: '!(has(self.model) && has(self.model.quantization) && has(self.compute) && has(self.compute.strategy)
                && self.compute.strategy != ''ddp'')'
              message: a quantized model cannot be sharded; use ddp, or remove model.quantization
              fieldPath: .compute.strategy
            - rule: '!(has(self.output) && has(self.output.merge) && self.output.merge && has(self.training)
                && has(self.training.method) && self.training.method == ''full'')'
              message: full fine-tuning has no adapter to merge; remove merge
              fieldPath: .output.merge
            - rule: '!(has(self.compute) && has(self.compute.gpusPerModel) && self.compute.gpusPerModel
                != 1)'
              message: gpusPerModel applies only to a BatchInference; to shard a model, set strategy fsdp
              fieldPath: .compute.gpusPerModel
            - rule: '!(has(self.model) && has(self.model.continueAdapter) && self.model.continueAdapter
                && (has(self.training) && has(self.training.method) && self.training.method == ''full''
                || has(self.training) && has(self.training.lora) || has(self.model) && has(self.model.addTokens)
                && size(self.model.addTokens) > 0))'
              message: the adapter keeps its shape; remove training.lora, training.method and model.addTokens,
                or continueAdapter
              fieldPath: .model.continueAdapter
            - rule: '!(has(self.training) && has(self.training.preference) && !(has(self.objective) &&
                self.objective in [''dpo'', ''orpo'', ''kto'']))'
              message: preference needs the objective dpo or orpo or kto; set objective, or remove it
              fieldPath: .training.preference
            - rule: '!(has(self.training) && has(self.training.preference) && has(self.training.preference.sftWeight)
                && !(has(self.objective) && self.objective in [''dpo'']))'
              message: sftWeight needs the objective dpo; set objective, or remove it
              fieldPath: .training.preference.sftWeight
            - rule: '!(has(self.training) && has(self.training.preference) && has(self.training.preference.desirableWeight)
                && !(has(self.objective) && self.objective in [''kto'']))'
              message: desirableWeight needs the objective kto; set objective, or remove it
              fieldPath: .training.preference.desirableWeight
            - rule: '!(has(self.training) && has(self.training.preference) && has(self.training.preference.undesirableWeight)
                && !(has(self.objective) && self.objective in [''kto'']))'
              message: undesirableWeight needs the objective kto; set objective, or remove it
              fieldPath: .training.preference.undesirableWeight
            - rule: '!(has(self.data) && has(self.data.columns) && has(self.data.columns.chosen) && !(has(self.objective)
                && self.objective in [''dpo'', ''orpo'', ''kto'']))'
              message: chosen needs the objective dpo or orpo or kto; set objective, or remove it
              fieldPath: .data.columns.chosen
            - rule: '!(has(self.data) && has(self.data.columns) && has(self.data.columns.rejected) &&
                !(has(self.objective) && self.objective in [''dpo'', ''orpo'', ''kto'']))'
              message: rejected needs the objective dpo or orpo or kto; set objective, or remove it
              fieldPath: .data.columns.rejected
            - rule: '!(has(self.data) && has(self.data.columns) && has(self.data.columns.label) && !(has(self.objective)
                && self.objective in [''kto'', ''classification'']))'
              message: label needs the objective kto or classification; set objective, or remove it
              fieldPath: .data.columns.label
            - rule: '!(has(self.training) && has(self.training.classification) && !(has(self.objective)
                && self.objective in [''classification'']))'
              message: classification needs the objective classification; set objective, or remove it
              fieldPath: .training.classification
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.evaluation)
                && has(self.evaluation.generation) && !(has(self.evaluation) && has(self.evaluation.baseline)))'
              message: a classifier writes no text; remove generation, or name a baseline that does
              fieldPath: .evaluation.generation
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.format) && self.data.format != ''auto'')'
              message: a classifier reads a text as it is, and learns only its label; remove format
              fieldPath: .data.format
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.columns) && has(self.data.columns.messages))'
              message: a classifier reads a text as it is, and learns only its label; remove messages
              fieldPath: .data.columns.messages
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.completionTemplate))'
              message: a classifier reads a text as it is, and learns only its label; remove completionTemplate
              fieldPath: .data.completionTemplate
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.systemPrompt) && size(self.data.systemPrompt) > 0)'
              message: a classifier reads a text as it is, and learns only its label; remove systemPrompt
              fieldPath: .data.systemPrompt
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.chatTemplate))'
              message: a classifier reads a text as it is, and learns only its label; remove chatTemplate
              fieldPath: .data.chatTemplate
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.chatTemplateArgs))'
              message: a classifier reads a text as it is, and learns only its label; remove chatTemplateArgs
              fieldPath: .data.chatTemplateArgs
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.lossOn) && self.data.lossOn == ''all'')'
              message: a classifier reads a text as it is, and learns only its label; remove lossOn
              fieldPath: .data.lossOn
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.data) &&
                has(self.data.concatenate) && self.data.concatenate)'
              message: a classifier reads a text as it is, and learns only its label; remove concatenate
              fieldPath: .data.concatenate
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.output)
                && has(self.output.merge) && self.output.merge)'
              message: a classifier is always exported whole, with any adapter merged; remove merge
              fieldPath: .output.merge
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.model)
                && has(self.model.continueAdapter) && self.model.continueAdapter)'
              message: a classifier is always exported whole, with any adapter merged; remove continueAdapter
              fieldPath: .model.continueAdapter
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.model)
                && has(self.model.quantization))'
              message: classification does not support this; remove quantization
              fieldPath: .model.quantization
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.model)
                && has(self.model.addTokens) && size(self.model.addTokens) > 0)'
              message: classification does not support this; remove addTokens
              fieldPath: .model.addTokens
            - rule: '!(has(self.objective) && self.objective == ''classification'' && has(self.output)
                && has(self.output.quantization))'
              message: classification does not support this; remove quantization
              fieldPath: .output.quantization
            - rule: '!((has(self.evaluation) && has(self.evaluation.selectBy) && self.evaluation.selectBy
                == ''preferenceAccuracy'' || has(self.evaluation) && has(self.evaluation.require) && self.evaluation.require.exists(each,
                has(each.metric) && each.metric == ''preferenceAccuracy'')) && !(has(self.objective) &&
                self.objective in [''dpo'', ''orpo'']))'
              message: preferenceAccuracy needs the objective dpo or orpo; set objective, or remove it
              fieldPath: .evaluation
            - rule: '!(has(self.output) && has(self.output.quantization) && has(self.evaluation) && has(self.evaluation.require)
                && self.evaluation.require.exists(each, has(each.metric) && each.metric == ''preferenceAccuracy''))'
              message: preferenceAccuracy is measured before quantizing; gate on a metric of the answers
              fieldPath: .output.quantization
            - rule: '!(has(self.objective) && self.objective in [''dpo'', ''orpo'', ''kto''] && has(self.data)
                && has(self.data.lossOn) && self.data.lossOn == ''all'')'
              message: preference tuning compares answers, and never learns the prompt; remove lossOn
              fieldPath: .data.lossOn
            - rule: '!(has(self.objective) && self.objective in [''dpo'', ''orpo'', ''kto''] && (has(self.data)
                && has(self.data.concatenate) && self.data.concatenate || has(self.data) && has(self.data.format)
                && self.data.format == ''text'' || has(self.data) && has(self.data.columns) && has(self.data.columns.text)))'
              message: plain text has no answers to prefer; remove objective, or the settings for text
              fieldPath: .data
            - rule: '!(has(self.training) && has(self.training.rollout) && !(has(self.objective) && self.objective
                in [''grpo'', ''distill'']))'
              message: rollout needs the objective grpo or distill; set objective, or remove it
              fieldPath: .training.rollout
            - rule: '!(has(self.training) && has(self.training.grpo) && !(has(self.objective) && self.objective
                in [''grpo'']))'
              message: grpo needs the objective grpo; set objective, or remove it
              fieldPath: .training.grpo
            - rule: '!(has(self.teacher) && !(has(self.objective) && self.objective in [''distill'']))'
              message: teacher needs the objective distill; set objective, or remove it
              fieldPath: .teacher
            - rule: '!(has(self.objective) && self.objective == ''distill'' && !(has(self.teacher)))'
              message: distill learns from another model; set teacher
              fieldPath: .objective
            - rule: '!(has(self.objective) && self.objective == ''grpo'' && has(self.training) && has(self.training.rollout)
                && has(self.training.rollout.numGenerations) && self.training.rollout.numGenerations ==
                1)'
              message: grpo compares the answers to a prompt; make numGenerations at least 2
              fieldPath: .training.rollout.numGenerations
            - rule: '!(has(self.objective) && self.objective in [''grpo'', ''distill''] && ((has(self.data)
                && has(self.data.concatenate) && self.data.concatenate || has(self.data) && has(self.data.format)
                && self.data.format == ''text'' || has(self.data) && has(self.data.columns) && has(self.data.columns.text))
                || has(self.data) && has(self.data.lossOn) && self.data.lossOn == ''all''))'
              message: grpo and distill learn from answers to prompts; remove lossOn and the settings
                for text
              fieldPath: .data
            - rule: '!(has(self.objective) && self.objective in [''grpo'', ''distill''] && has(self.training)
                && has(self.training.lora) && has(self.training.lora.dropout) && self.training.lora.dropout
                > 0.0)'
              message: answers are sampled without dropout, and the loss must match; remove lora.dropout
              fieldPath: .training.lora.dropout
            - rule: '!(has(self.objective) && self.objective in [''grpo'', ''distill''] && has(self.compute)
                && has(self.compute.strategy) && self.compute.strategy == ''deepspeed'')'
              message: grpo and distill do not run under deepspeed; use the strategy ddp or fsdp
              fieldPath: .compute.strategy
            - rule: '!(has(self.objective) && self.objective == ''grpo'' && has(self.evaluation) && has(self.evaluation.selectBy)
                && self.evaluation.selectBy == ''evalLoss'')'
              message: grpo has no eval loss; remove selectBy to select by the reward
              fieldPath: .evaluation.selectBy
            - rule: '!(has(self.evaluation) && !((((has(self.evaluation.metrics) && size(self.evaluation.metrics)
                > 0 || has(self.evaluation.custom) && size(self.evaluation.custom) > 0) || has(self.evaluation.judges)
                && size(self.evaluation.judges) > 0) || !(has(self.evaluation.baseline)) && !(has(self.evaluation.suites)
                && size(self.evaluation.suites) > 0) && (has(self.evaluation.require) && self.evaluation.require.exists(each,
                has(each.metric) && each.metric == ''preferenceAccuracy'') || has(self.evaluation.selectBy)
                && self.evaluation.selectBy == ''preferenceAccuracy''))) && !((has(self.rewards) && size(self.rewards)
                > 0 || has(self.environment))))'
              message: list at least one metric, under metrics, custom or judges
              fieldPath: .evaluation
            - rule: '!(has(self.evaluation) && has(self.evaluation.require) && !(self.evaluation.require.all(r,
                has(r.suite) || (r.metric == ''preferenceAccuracy'' || (has(self.evaluation.metrics) &&
                r.metric in self.evaluation.metrics || has(self.evaluation.custom) && self.evaluation.custom.exists(c,
                c.name == r.metric) || has(self.evaluation.judges) && self.evaluation.judges.exists(j,
                j.name == r.metric)) || r.metric == ''reward'' && (has(self.rewards) && size(self.rewards)
                > 0 || has(self.environment)) || r.metric == ''environment'' && has(self.environment)
                || has(self.rewards) && self.rewards.exists(w, has(w.name) && w.name == r.metric)))))'
              message: a required metric is not computed; list it under metrics, custom or judges
              fieldPath: .evaluation.require
            - rule: '!(has(self.evaluation) && has(self.evaluation.selectBy) && self.evaluation.selectBy
                != ''evalLoss'' && !((self.evaluation.selectBy == ''preferenceAccuracy'' || (has(self.evaluation.metrics)
                && self.evaluation.selectBy in self.evaluation.metrics || has(self.evaluation.custom)
                && self.evaluation.custom.exists(c, c.name == self.evaluation.selectBy) || has(self.evaluation.judges)
                && self.evaluation.judges.exists(j, j.name == self.evaluation.selectBy)) || self.evaluation.selectBy
                == ''reward'' && (has(self.rewards) && size(self.rewards) > 0 || has(self.environment))
                || self.evaluation.selectBy == ''environment'' && has(self.environment) || has(self.rewards)
                && self.rewards.exists(w, has(w.name) && w.name == self.evaluation.selectBy))))'
              message: this metric is not computed; list it under metrics, custom or judges
              fieldPath: .evaluation.selectBy
            - rule: '!(has(self.environment) && has(self.evaluation) && has(self.evaluation.selectBy)
                && (has(self.evaluation.metrics) && self.evaluation.selectBy in self.evaluation.metrics
                || has(self.evaluation.custom) && self.evaluation.custom.exists(c, c.name == self.evaluation.selectBy)
                || has(self.evaluation.judges) && self.evaluation.judges.exists(j, j.name == self.evaluation.selectBy)))'
              message: with an environment only a reward can select; name one, or remove selectBy
              fieldPath: .evaluation.selectBy
            - rule: '!((has(self.rewards) && size(self.rewards) > 0 || has(self.environment)) && has(self.evaluation)
                && ((has(self.evaluation.metrics) && ''reward'' in self.evaluation.metrics || has(self.evaluation.custom)
                && self.evaluation.custom.exists(c, c.name == ''reward'') || has(self.evaluation.judges)
                && self.evaluation.judges.exists(j, j.name == ''reward'')) || (has(self.evaluation.metrics)
                && ''environment'' in self.evaluation.metrics || has(self.evaluation.custom) && self.evaluation.custom.exists(c,
                c.name == ''environment'') || has(self.evaluation.judges) && self.evaluation.judges.exists(j,
                j.name == ''environment''))))'
              message: reward and environment are the names of the rewards' scores; rename the metric
              fieldPath: .evaluation
            - rule: '!(has(self.objective) && self.objective == ''grpo'' && !((has(self.rewards) && size(self.rewards)
                > 0 || has(self.environment))))'
              message: grpo needs rewards, or an environment
              fieldPath: .objective
            - rule: '!((has(self.rewards) && size(self.rewards) > 0 || has(self.environment)) && !(has(self.objective)
                && self.objective == ''grpo''))'
              message: rewards and environment need the objective grpo; set objective, or remove them
              fieldPath: .objective
            - rule: '!has(self.rewards) || self.rewards.all(r, !has(r.metric) || (r.metric in [''exactMatch'',
                ''macroF1'', ''minRecall'', ''rougeL'', ''chrF'', ''jsonValid'', ''number'', ''jsonFields'',
                ''toolCalls''] || has(self.evaluation) && (has(self.evaluation.metrics) && r.metric in
                self.evaluation.metrics || has(self.evaluation.custom) && self.evaluation.custom.exists(c,
                c.name == r.metric) || has(self.evaluation.judges) && self.evaluation.judges.exists(j,
                j.name == r.metric))))'
              message: a reward's metric is neither built in nor defined under evaluation; correct its
                name
              fieldPath: .rewards
            - rule: '!has(self.rewards) || self.rewards.all(r, self.rewards.exists_one(b, (has(b.metric)
                ? b.metric : has(b.name) ? b.name : '''') == (has(r.metric) ? r.metric : has(r.name) ?
                r.name : '''')) && !(has(r.name) && (r.name in [''exactMatch'', ''macroF1'', ''minRecall'',
                ''rougeL'', ''chrF'', ''jsonValid'', ''number'', ''jsonFields'', ''toolCalls''] || has(self.evaluation)
                && (has(self.evaluation.metrics) && r.name in self.evaluation.metrics || has(self.evaluation.custom)
                && self.evaluation.custom.exists(c, c.name == r.name) || has(self.evaluation.judges) &&
                self.evaluation.judges.exists(j, j.name == r.name)))))'
              message: a reward has the name of another, or of a metric; rename it
              fieldPath: .rewards
            - rule: '!has(self.rewards) || self.rewards.all(r, !has(r.weight) || r.weight >= 0.0 || !(has(self.evaluation)
                && has(self.evaluation.selectBy) && self.evaluation.selectBy == (has(r.metric) ? r.metric
                : has(r.name) ? r.name : '''') || has(self.evaluation) && has(self.evaluation.require)
                && self.evaluation.require.exists(g, !has(g.suite) && g.metric == (has(r.metric) ? r.metric
                : has(r.name) ? r.name : ''''))))'
              message: gates and selectBy prefer a higher score, and this reward's weight is negative;
                have it return negative numbers with a positive weight, or name reward
              fieldPath: .rewards
            - rule: '!((has(self.rewards) && size(self.rewards) > 0 || has(self.environment)) && has(self.evaluation)
                && has(self.evaluation.generation) && has(self.evaluation.generation.probabilities) &&
                self.evaluation.generation.probabilities)'
              message: rewards score generated answers; remove probabilities
              fieldPath: .evaluation.generation.probabilities
            - rule: '!(has(self.environment) && (has(self.evaluation) && has(self.evaluation.generation)
                && has(self.evaluation.generation.choices) || has(self.evaluation) && has(self.evaluation.generation)
                && has(self.evaluation.generation.jsonSchema)))'
              message: a structured answer could call no tool; remove choices and jsonSchema
              fieldPath: .evaluation.generation
            - rule: '!(has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__beta)
                && !(has(self.objective) && self.objective in [''dpo'', ''orpo'', ''kto'']))'
              message: preference.beta needs the objective dpo or orpo or kto; set objective, or remove
                it
              fieldPath: .search.space
            - rule: '!(has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__sftWeight)
                && !(has(self.objective) && self.objective in [''dpo'']))'
              message: preference.sftWeight needs the objective dpo; set objective, or remove it
              fieldPath: .search.space
            - rule: '!(has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__desirableWeight)
                && !(has(self.objective) && self.objective in [''kto'']))'
              message: preference.desirableWeight needs the objective kto; set objective, or remove it
              fieldPath: .search.space
            - rule: '!(has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__undesirableWeight)
                && !(has(self.objective) && self.objective in [''kto'']))'
              message: preference.undesirableWeight needs the objective kto; set objective, or remove
                it
              fieldPath: .search.space
            - rule: '!((has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__beta)
                || has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__sftWeight)
                || has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__desirableWeight)
                || has(self.search) && has(self.search.space) && has(self.search.space.preference__dot__undesirableWeight))
                && !(has(self.evaluation) && has(self.evaluation.selectBy) && self.evaluation.selectBy
                != ''evalLoss''))'
              message: losses under different preference settings cannot be compared; set evaluation.selectBy
                to preferenceAccuracy (dpo, orpo) or to one of evaluation.metrics
              fieldPath: .search.space
            - rule: '!((has(self.search) && has(self.search.space) && has(self.search.space.rollout__dot__numGenerations)
                || has(self.search) && has(self.search.space) && has(self.search.space.rollout__dot__maxNewTokens)
                || has(self.search) && has(self.search.space) && has(self.search.space.rollout__dot__temperature))
                && !(has(self.objective) && self.objective in [''grpo'', ''distill'']))'
              message: rollout needs the objective grpo or distill; set objective, or remove it
              fieldPath: .search.space
            - rule: '!((has(self.search) && has(self.search.space) && has(self.search.space.grpo__dot__beta)
                || has(self.search) && has(self.search.space) && has(self.search.space.grpo__dot__scaleRewards))
                && !(has(self.objective) && self.objective in [''grpo'']))'
              message: grpo needs the objective grpo; set objective, or remove it
              fieldPath: .search.space
            - rule: '!(has(self.objective) && self.objective in [''grpo'', ''distill''] && has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__dropout))'
              message: answers are sampled without dropout, and the loss must match; remove lora.dropout
              fieldPath: .search.space
            - rule: '!(has(self.model) && has(self.model.continueAdapter) && self.model.continueAdapter
                && (has(self.search) && has(self.search.space) && has(self.search.space.method) || (has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__rank) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__alpha) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__alphaRatio) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__dropout) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__targetModules) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__targetExperts) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__dora))))'
              message: model.continueAdapter keeps the adapter's shape; remove method and the lora paths
              fieldPath: .search.space
            - rule: '!(has(self.output) && has(self.output.dtype) && !((has(self.output) && has(self.output.merge)
                && self.output.merge || has(self.output) && has(self.output.quantization) || has(self.training)
                && has(self.training.method) && self.training.method == ''full'' || has(self.training)
                && has(self.training.fromSweep) || has(self.objective) && self.objective == ''classification''
                || has(self.search) && has(self.search.space) && has(self.search.space.method) && has(self.search.space.method.choice)
                && ''full'' in self.search.space.method.choice)))'
              message: dtype applies to a merged or fully fine-tuned model; set merge, or remove dtype
              fieldPath: .output.dtype
            - rule: '!(has(self.data) && has(self.data.evalFraction) && self.data.evalFraction == 0.0)'
              message: trials are ranked by their eval loss; raise evalFraction, or remove it
              fieldPath: .data.evalFraction
            - rule: '!(has(self.training) && has(self.training.method) && self.training.method == ''full''
                && !(has(self.search) && has(self.search.space) && has(self.search.space.method)) && (has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__rank) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__alpha) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__alphaRatio) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__dropout) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__targetModules) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__targetExperts) || has(self.search)
                && has(self.search.space) && has(self.search.space.lora__dot__dora)))'
              message: full fine-tuning has no adapter; remove the lora paths, or training.method
              fieldPath: .search.space
            - rule: '!(has(self.search) && has(self.search.space) && has(self.search.space.method) &&
                has(self.search.space.method.choice) && ''full'' in self.search.space.method.choice &&
                (has(self.model) && has(self.model.quantization) || has(self.output) && has(self.output.merge)
                && self.output.merge))'
              message: model.quantization and output.merge need an adapter; remove them, or method full
              fieldPath: .search.space
            - rule: has(self.output) == has(oldSelf.output) && (!has(self.output) || self.output == oldSelf.output)
              message: output cannot be changed; for a new run, use a new metadata.name
              fieldPath: .output
            - rule: has(self.objective) == has(oldSelf.objective) && (!has(self.objective) || self.objective
                == oldSelf.objective)
              message: objective cannot be changed; for a new run, use a new metadata.name
              fieldPath: .objective
            - rule: has(self.model) == has(oldSelf.model) && (!has(self.model) || self.model == oldSelf.model)
              message: model cannot be changed; for a new run, use a new metadata.name
              fieldPath: .model
            - rule: has(self.teacher) == has(oldSelf.teacher) && (!has(self.teacher) || self.teacher ==
                oldSelf.teacher)
              message: teacher cannot be changed; for a new run, use a new metadata.name
              fieldPath: .teacher
            - rule: has(self.data) == has(oldSelf.data) && (!has(self.data) || self.data == oldSelf.data)
              message: data cannot be changed; for a new run, use a new metadata.name
              fieldPath: .data
            - rule: has(self.rewards) == has(oldSelf.rewards) && (!has(self.rewards) || self.rewards ==
                oldSelf.rewards)
              message: rewards cannot be changed; for a new run, use a new metadata.name
              fieldPath: .rewards
            - rule: has(self.environment) == has(oldSelf.environment) && (!has(self.environment) || self.environment
                == oldSelf.environment)
              message: environment cannot be changed; for a new run, use a new metadata.name
              fieldPath: .environment
            - rule: has(self.training) == has(oldSelf.training) && (!has(self.training) || self.training
                == oldSelf.training)
              message: training cannot be changed; for a new run, use a new metadata.name
              fieldPath: .training
            - rule: has(self.tracking) == has(oldSelf.tracking) && (!has(self.tracking) || self.tracking
                == oldSelf.tracking)
              message: tracking cannot be changed; for a new run, use a new metadata.name
              fieldPath: .tracking
            - rule: has(self.search) == has(oldSelf.search) && (!has(self.search) || self.search == oldSelf.search)
              message: search cannot be changed; for a new run, use a new metadata.name
              fieldPath: .search
            - rule: (has(self.evaluation) && has(self.evaluation.metrics)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.metrics)) && (!(has(self.evaluation) && has(self.evaluation.metrics))
                || self.evaluation.metrics == oldSelf.evaluation.metrics)
              message: evaluation.metrics cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.metrics
            - rule: (has(self.evaluation) && has(self.evaluation.custom)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.custom)) && (!(has(self.evaluation) && has(self.evaluation.custom))
                || self.evaluation.custom == oldSelf.evaluation.custom)
              message: evaluation.custom cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.custom
            - rule: (has(self.evaluation) && has(self.evaluation.judges)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.judges)) && (!(has(self.evaluation) && has(self.evaluation.judges))
                || self.evaluation.judges == oldSelf.evaluation.judges)
              message: evaluation.judges cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.judges
            - rule: (has(self.evaluation) && has(self.evaluation.baseline)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.baseline)) && (!(has(self.evaluation) && has(self.evaluation.baseline))
                || self.evaluation.baseline == oldSelf.evaluation.baseline)
              message: evaluation.baseline cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.baseline
            - rule: (has(self.evaluation) && has(self.evaluation.generation)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.generation)) && (!(has(self.evaluation) && has(self.evaluation.generation))
                || self.evaluation.generation == oldSelf.evaluation.generation)
              message: evaluation.generation cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.generation
            - rule: (has(self.evaluation) && has(self.evaluation.selectBy)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.selectBy)) && (!(has(self.evaluation) && has(self.evaluation.selectBy))
                || self.evaluation.selectBy == oldSelf.evaluation.selectBy)
              message: evaluation.selectBy cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.selectBy
            - rule: (has(self.evaluation) && has(self.evaluation.suites)) == (has(oldSelf.evaluation)
                && has(oldSelf.evaluation.suites)) && (!(has(self.evaluation) && has(self.evaluation.suites))
                || self.evaluation.suites == oldSelf.evaluation.suites)
              message: evaluation.suites cannot be changed; for a new run, use a new metadata.name
              fieldPath: .evaluation.suites
            description: What to run.
          status:
            type: object
            properties:
              runUri:
                type: string
                maxLength: 2048
                description: The run directory.
              progress:
                type: object
                properties:
                  stage:
                    type: string
                    maxLength: 64
                    pattern: ^[A-Z][a-zA-Z]*$
                    description: What the job is doing, such as PreparingData or Training.
                  completed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Completed steps; trials for a HyperSweep; rows for a BatchInference.
                  total:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The total number of steps, trials or rows; 0 until it is known.
                  percent:
                    type: integer
                    maximum: 100
                    minimum: 0
                    description: completed as a percentage of total.
                  etaSeconds:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: An estimate of the time left.
                required:
                - stage
                description: The job's progress.
              acceleration:
                type: object
                properties:
                  path:
                    type: string
                    maxLength: 64
                    description: plain (eager PyTorch), graphs (CUDA graphs), compiled (CUDA graphs with
                      torch.compile), continuous (continuous batching without graphs), packed (a classifier
                      that predicts without padding) or vllm.
                  reason:
                    type: string
                    maxLength: 2000
                    description: Why this path is used rather than a faster one.
                required:
                - path
                - reason
                description: The execution path that compute.acceleration resulted in.
              warnings:
                type: array
                items:
                  type: object
                  properties:
                    reason:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: The type of warning, in CamelCase.
                    message:
                      type: string
                      maxLength: 2000
                      description: What was found, and how to fix it.
                  required:
                  - reason
                  - message
                maxItems: 20
                description: Input that is valid but probably a mistake, such as a column missing from
                  the prompt.
              score:
                type: number
                description: 'With evaluation: the score of selectBy, or else of the first metric.'
              scores:
                type: object
                maxProperties: 64
                description: 'With evaluation: the result by each metric. An export is loaded afresh for
                  this.'
                additionalProperties:
                  type: object
                  properties:
                    value:
                      type: number
                      description: The score over all rows.
                    low:
                      type: number
                      description: The lower end of its 95% confidence interval, from a bootstrap over
                        the rows.
                    high:
                      type: number
                      description: The upper end of that interval.
                    rows:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The rows that were scored.
                    baseline:
                      type: number
                      description: The baseline's score on the same rows.
                    unquantized:
                      type: number
                      description: 'With output.quantization: the unquantized model''s score on those
                        rows. No gate reads it.'
                    gain:
                      type: object
                      properties:
                        value:
                          type: number
                          description: The score over all rows.
                        low:
                          type: number
                          description: The lower end of its 95% confidence interval, from a bootstrap
                            over the rows.
                        high:
                          type: number
                          description: The upper end of that interval.
                      required:
                      - value
                      - low
                      - high
                      description: The score less the baseline's, with an interval that pairs the two
                        row by row.
                    undecidedBaselineRows:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: 'Rows that the baseline might have got right: its answer failed, was
                        cut short while it could still be right, came from another prompt than it was
                        trained with, or got no judge''s score.'
                    worstCaseGain:
                      type: object
                      properties:
                        value:
                          type: number
                          description: The score over all rows.
                        low:
                          type: number
                          description: The lower end of its 95% confidence interval, from a bootstrap
                            over the rows.
                        high:
                          type: number
                          description: The upper end of that interval.
                      required:
                      - value
                      - low
                      - high
                      description: The gain with those rows counted as right, if there are any. Gates
                        read it too.
                    unscoredRows:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: 'Under a scorer of your own whose worst score is not known: the answers
                        that failed or were cut short, if any. No gate on it passes then.'
                    unjudgedRows:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The model's answers to which a judge gave no score, if any. They get
                        the lowest.
                  required:
                  - value
                  - low
                  - high
              calibrationError:
                type: number
                minimum: 0
                description: 'For answers with a confidence, under a metric that compares labels: the
                  expected calibration error on the scored rows, over 15 bins. 0 is best.'
              evidence:
                type: object
                properties:
                  rows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The rows that the scores are from.
                  excludedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows left out because the model, an ancestor or the baseline was trained
                      on their prompts, or because those picked a checkpoint or a trial.
                  repeatedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows left out because an earlier one has the same prompt.
                  unusableRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows of the file in data.test or data.eval that give no prompt with a
                      reference. No gate passes if they are more than a tenth of it.
                  seenRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Such rows that were scored all the same, as when only the eval rows are
                      held out and have picked the checkpoint. No gate passes then.
                  unansweredRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows whose answer failed or was cut short.
                  answerInPrompt:
                    type: boolean
                    description: True if the answer's column is part of the prompt. No gate passes then.
                  labelsWithoutRows:
                    type: string
                    maxLength: 256
                    description: 'Under minRecall: the choices, or else the labels of the training rows,
                      that no scored row has. No gate on it passes then, except in a suite.'
                  baseline:
                    type: string
                    maxLength: 2048
                    description: The baseline's URI, or its name on the Hub.
                  preferenceAccuracy:
                    type: object
                    properties:
                      value:
                        type: number
                        description: The score over all rows.
                      low:
                        type: number
                        description: The lower end of its 95% confidence interval, from a bootstrap over
                          the rows.
                      high:
                        type: number
                        description: The upper end of that interval.
                      rows:
                        type: integer
                        maximum: 9007199254740992
                        minimum: 0
                        description: The rows that were scored.
                      baseline:
                        type: number
                        description: The baseline's score on the same rows.
                      unquantized:
                        type: number
                        description: 'With output.quantization: the unquantized model''s score on those
                          rows. No gate reads it.'
                      gain:
                        type: object
                        properties:
                          value:
                            type: number
                            description: The score over all rows.
                          low:
                            type: number
                            description: The lower end of its 95% confidence interval, from a bootstrap
                              over the rows.
                          high:
                            type: number
                            description: The upper end of that interval.
                        required:
                        - value
                        - low
                        - high
                        description: The score less the baseline's, with an interval that pairs the two
                          row by row.
                      undecidedBaselineRows:
                        type: integer
                        maximum: 9007199254740992
                        minimum: 0
                        description: 'Rows that the baseline might have got right: its answer failed,
                          was cut short while it could still be right, came from another prompt than it
                          was trained with, or got no judge''s score.'
                      worstCaseGain:
                        type: object
                        properties:
                          value:
                            type: number
                            description: The score over all rows.
                          low:
                            type: number
                            description: The lower end of its 95% confidence interval, from a bootstrap
                              over the rows.
                          high:
                            type: number
                            description: The upper end of that interval.
                        required:
                        - value
                        - low
                        - high
                        description: The gain with those rows counted as right, if there are any. Gates
                          read it too.
                      unscoredRows:
                        type: integer
                        maximum: 9007199254740992
                        minimum: 0
                        description: 'Under a scorer of your own whose worst score is not known: the answers
                          that failed or were cut short, if any. No gate on it passes then.'
                      unjudgedRows:
                        type: integer
                        maximum: 9007199254740992
                        minimum: 0
                        description: The model's answers to which a judge gave no score, if any. They
                          get the lowest.
                    required:
                    - value
                    - low
                    - high
                    description: 'Under dpo and orpo: that of the export on the held-out pairs, which
                      a gate reads.'
                  inputs:
                    type: object
                    maxProperties: 320
                    description: Fingerprints of the export, the baseline, the scorers, the judges and
                      the suites' rows. If one changes, the job scores again.
                    additionalProperties:
                      type: string
                      maxLength: 64
                required:
                - rows
                description: 'With evaluation: the rows and the inputs that the scores are from.'
              suites:
                type: object
                maxProperties: 16
                description: 'With evaluation.suites: the results of each, by its name.'
                additionalProperties:
                  type: object
                  properties:
                    scores:
                      type: object
                      maxProperties: 64
                      description: The result by each of the suite's metrics.
                      additionalProperties:
                        type: object
                        properties:
                          value:
                            type: number
                            description: The score over all rows.
                          low:
                            type: number
                            description: The lower end of its 95% confidence interval, from a bootstrap
                              over the rows.
                          high:
                            type: number
                            description: The upper end of that interval.
                          rows:
                            type: integer
                            maximum: 9007199254740992
                            minimum: 0
                            description: The rows that were scored.
                          baseline:
                            type: number
                            description: The baseline's score on the same rows.
                          unquantized:
                            type: number
                            description: 'With output.quantization: the unquantized model''s score on
                              those rows. No gate reads it.'
                          gain:
                            type: object
                            properties:
                              value:
                                type: number
                                description: The score over all rows.
                              low:
                                type: number
                                description: The lower end of its 95% confidence interval, from a bootstrap
                                  over the rows.
                              high:
                                type: number
                                description: The upper end of that interval.
                            required:
                            - value
                            - low
                            - high
                            description: The score less the baseline's, with an interval that pairs the
                              two row by row.
                          undecidedBaselineRows:
                            type: integer
                            maximum: 9007199254740992
                            minimum: 0
                            description: 'Rows that the baseline might have got right: its answer failed,
                              was cut short while it could still be right, came from another prompt than
                              it was trained with, or got no judge''s score.'
                          worstCaseGain:
                            type: object
                            properties:
                              value:
                                type: number
                                description: The score over all rows.
                              low:
                                type: number
                                description: The lower end of its 95% confidence interval, from a bootstrap
                                  over the rows.
                              high:
                                type: number
                                description: The upper end of that interval.
                            required:
                            - value
                            - low
                            - high
                            description: The gain with those rows counted as right, if there are any.
                              Gates read it too.
                          unscoredRows:
                            type: integer
                            maximum: 9007199254740992
                            minimum: 0
                            description: 'Under a scorer of your own whose worst score is not known: the
                              answers that failed or were cut short, if any. No gate on it passes then.'
                          unjudgedRows:
                            type: integer
                            maximum: 9007199254740992
                            minimum: 0
                            description: The model's answers to which a judge gave no score, if any. They
                              get the lowest.
                        required:
                        - value
                        - low
                        - high
                    evidence:
                      type: object
                      properties:
                        rows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: The rows that the scores are from.
                        excludedRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Rows left out because the model, an ancestor or the baseline was
                            trained on their prompts, or because those picked a checkpoint or a trial.
                        repeatedRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Rows left out because an earlier one has the same prompt.
                        unusableRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Rows of the file in data.test or data.eval that give no prompt
                            with a reference. No gate passes if they are more than a tenth of it.
                        seenRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Such rows that were scored all the same, as when only the eval
                            rows are held out and have picked the checkpoint. No gate passes then.
                        unansweredRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Rows whose answer failed or was cut short.
                        answerInPrompt:
                          type: boolean
                          description: True if the answer's column is part of the prompt. No gate passes
                            then.
                        labelsWithoutRows:
                          type: string
                          maxLength: 256
                          description: 'Under minRecall: the choices, or else the labels of the training
                            rows, that no scored row has. No gate on it passes then, except in a suite.'
                        baseline:
                          type: string
                          maxLength: 2048
                          description: The baseline's URI, or its name on the Hub.
                        preferenceAccuracy:
                          type: object
                          properties:
                            value:
                              type: number
                              description: The score over all rows.
                            low:
                              type: number
                              description: The lower end of its 95% confidence interval, from a bootstrap
                                over the rows.
                            high:
                              type: number
                              description: The upper end of that interval.
                            rows:
                              type: integer
                              maximum: 9007199254740992
                              minimum: 0
                              description: The rows that were scored.
                            baseline:
                              type: number
                              description: The baseline's score on the same rows.
                            unquantized:
                              type: number
                              description: 'With output.quantization: the unquantized model''s score on
                                those rows. No gate reads it.'
                            gain:
                              type: object
                              properties:
                                value:
                                  type: number
                                  description: The score over all rows.
                                low:
                                  type: number
                                  description: The lower end of its 95% confidence interval, from a bootstrap
                                    over the rows.
                                high:
                                  type: number
                                  description: The upper end of that interval.
                              required:
                              - value
                              - low
                              - high
                              description: The score less the baseline's, with an interval that pairs
                                the two row by row.
                            undecidedBaselineRows:
                              type: integer
                              maximum: 9007199254740992
                              minimum: 0
                              description: 'Rows that the baseline might have got right: its answer failed,
                                was cut short while it could still be right, came from another prompt
                                than it was trained with, or got no judge''s score.'
                            worstCaseGain:
                              type: object
                              properties:
                                value:
                                  type: number
                                  description: The score over all rows.
                                low:
                                  type: number
                                  description: The lower end of its 95% confidence interval, from a bootstrap
                                    over the rows.
                                high:
                                  type: number
                                  description: The upper end of that interval.
                              required:
                              - value
                              - low
                              - high
                              description: The gain with those rows counted as right, if there are any.
                                Gates read it too.
                            unscoredRows:
                              type: integer
                              maximum: 9007199254740992
                              minimum: 0
                              description: 'Under a scorer of your own whose worst score is not known:
                                the answers that failed or were cut short, if any. No gate on it passes
                                then.'
                            unjudgedRows:
                              type: integer
                              maximum: 9007199254740992
                              minimum: 0
                              description: The model's answers to which a judge gave no score, if any.
                                They get the lowest.
                          required:
                          - value
                          - low
                          - high
                          description: 'Under dpo and orpo: that of the export on the held-out pairs,
                            which a gate reads.'
                        inputs:
                          type: object
                          maxProperties: 320
                          description: Fingerprints of the export, the baseline, the scorers, the judges
                            and the suites' rows. If one changes, the job scores again.
                          additionalProperties:
                            type: string
                            maxLength: 64
                      required:
                      - rows
                      description: The rows that those are from.
                    predictionsUri:
                      type: string
                      maxLength: 2048
                      description: The answers of the export and the baseline, and each row's scores.
                  required:
                  - evidence
              predictionsUri:
                type: string
                maxLength: 2048
                description: 'With a baseline: the answers of the model and the baseline, and each row''s
                  scores.'
              verdict:
                type: object
                properties:
                  outcome:
                    enum:
                    - Passed
                    - Failed
                    - Inconclusive
                    type: string
                    description: Passed if every gate has; else Failed if one has; else Inconclusive.
                      Only Passed publishes.
                  rows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The rows that it rests on, besides those in status.suites.
                  excludedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows left out because either model had seen their prompts.
                  baseline:
                    type: string
                    maxLength: 2048
                    description: The baseline's URI, or its name on the Hub.
                  gates:
                    type: array
                    items:
                      type: object
                      properties:
                        metric:
                          type: string
                          maxLength: 63
                          description: The metric of this entry of evaluation.require.
                        suite:
                          type: string
                          maxLength: 63
                          description: Its suite, if it names one.
                        outcome:
                          enum:
                          - Passed
                          - Failed
                          - Inconclusive
                          type: string
                          description: Passed, Failed or Inconclusive.
                        message:
                          type: string
                          maxLength: 2000
                          description: The figures that decide it; if it is inconclusive, what would settle
                            it.
                      required:
                      - metric
                      - outcome
                      - message
                    maxItems: 16
                    description: One for each entry of evaluation.require.
                required:
                - outcome
                - rows
                - gates
                description: 'With evaluation.require: what the gates have decided.'
              usage:
                type: object
                maxProperties: 1024
                description: 'With an endpoint: what each model was asked over all attempts, by its name.'
                additionalProperties:
                  type: object
                  properties:
                    requests:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The requests that were answered.
                    inputTokens:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The tokens of their prompts, as the server counts them.
                    outputTokens:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The tokens of their answers, with any reasoning.
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              phase:
                enum:
                - Pending
                - Queued
                - Starting
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: The job's lifecycle phase.
              reason:
                type: string
                maxLength: 64
                pattern: ^[A-Z][a-zA-Z]*$
                description: The CamelCase reason for the current phase.
              message:
                type: string
                maxLength: 2000
                description: A human-readable explanation; after a failure, the cause and the fix.
              attempt:
                type: integer
                maximum: 9007199254740992
                minimum: 0
                description: The number of attempts so far. Each has its own RayJob.
              startTime:
                type: string
                format: date-time
                description: When the first attempt began.
              completionTime:
                type: string
                format: date-time
                description: When the job succeeded or failed.
              reused:
                type: boolean
                description: True if the run directory already had the result, so that the job was not
                  run again.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: Ready (true once succeeded), Reconciling or Stalled (true once failed).
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                      description: Whether the condition holds.
                    reason:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: The job's reason.
                    message:
                      type: string
                      maxLength: 2000
                      description: The job's message.
                    observedGeneration:
                      type: integer
                      description: The generation that the condition describes.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When the condition's status last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: Standard conditions, for kubectl wait, Flux and kstatus.
              ledger:
                type: object
                properties:
                  pins:
                    type: object
                    properties:
                      outputUri:
                        type: string
                        maxLength: 2048
                        description: The parent folder of the run directory.
                      cpuImage:
                        type: string
                        description: The chart's image for jobs without GPUs.
                      cudaImage:
                        type: string
                        description: The chart's image for jobs with GPUs.
                      release:
                        type: string
                        description: The operator's release. An attempt under another one takes the chart's
                          images afresh.
                      upstream:
                        type: object
                        properties:
                          modelUri:
                            type: string
                            maxLength: 2048
                            description: The model exported by the job in model.from.
                          baseModelUri:
                            type: string
                            maxLength: 2048
                            description: The folder of its base model, if it is an adapter.
                          training:
                            type: object
                            description: The best.config of the sweep in training.fromSweep.
                            x-kubernetes-preserve-unknown-fields: true
                          sweepUri:
                            type: string
                            maxLength: 2048
                            description: That sweep's run directory, for a job with evaluation, which
                              leaves its eval rows out.
                          predictionsUri:
                            type: string
                            maxLength: 2048
                            description: The output of the BatchInference in data.train.from or data.input.from.
                          baselineUri:
                            type: string
                            maxLength: 2048
                            description: The model exported by the job in evaluation.baseline.from.
                          baselineBaseUri:
                            type: string
                            maxLength: 2048
                            description: The folder of its base model, if it is an adapter.
                          teacherUri:
                            type: string
                            maxLength: 2048
                            description: The model exported by the job in teacher.from.
                          teacherBaseUri:
                            type: string
                            maxLength: 2048
                            description: The folder of its base model, if it is an adapter.
                        description: The results of the jobs that this one depends on.
                      onlyPublish:
                        type: boolean
                        description: True for an attempt that has only publishing left, which gets no
                          workers and no GPU.
                    required:
                    - outputUri
                    - cpuImage
                    - cudaImage
                    description: Defaults pinned at the start of the run, so that a chart upgrade does
                      not change them.
                  attemptState:
                    enum:
                    - Closed
                    - Recorded
                    - Launched
                    type: string
                    description: An attempt is Recorded before its RayJob is created, and Closed before
                      that is deleted.
                  sequence:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The sequence number of the last report received from this attempt.
                  crashes:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Crashes since the last new checkpoint.
                  evictions:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Attempts lost to evicted or rejected pods since the last new checkpoint.
                  notBefore:
                    type: string
                    format: date-time
                    description: The earliest start time of the next attempt.
                  activeSeconds:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Active time accumulated before activeSince.
                  activeSince:
                    type: string
                    format: date-time
                    description: When the deadline timer last started; unset while it is paused.
                  retryToken:
                    type: string
                    description: The last runPolicy.retryToken seen.
                description: The operator's bookkeeping for attempts and deadlines. It is removed on success.
              scoredOn:
                enum:
                - test
                - eval
                type: string
                description: 'With evaluation: the split that the scores are from.'
              published:
                type: object
                properties:
                  uri:
                    type: string
                    maxLength: 2048
                    description: The folder of the copy.
                  version:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: 'With publish.alias: the number of the version in that folder.'
                  alias:
                    type: string
                    maxLength: 63
                    description: publish.alias, once the job has moved it to that version.
                  hub:
                    type: object
                    properties:
                      repo:
                        type: string
                        maxLength: 2048
                        description: The repository.
                      commit:
                        type: string
                        maxLength: 64
                        description: The commit's hash.
                    required:
                    - repo
                    - commit
                    description: The commit on the Hub.
                  oci:
                    type: string
                    maxLength: 2048
                    description: The image, by its digest.
                  mlflow:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 2048
                        description: The registered model.
                      version:
                        type: string
                        maxLength: 64
                        description: Its version.
                    required:
                    - name
                    - version
                    description: The version in MLflow's registry.
                description: 'With publish: the targets that have the model.'
              quantizedModelUri:
                type: string
                maxLength: 2048
                description: 'With output.quantization: the verified quantized model, which the scores
                  are of.'
              data:
                type: object
                properties:
                  trainRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows in the training split. A row that data.mix repeats counts each time.
                  evalRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows in the eval split.
                  testRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows in the test split, if there is one.
                  droppedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Dropped rows. data/issues.jsonl in the run directory has the line and
                      reason for each.
                  duplicateRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: 'With dedupe: rows left out because an earlier one is the same, if any.'
                  truncatedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows truncated to maxLength or maxTargetLength.
                  unspellableRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with unknown tokens (characters missing from the tokenizer's vocabulary),
                      if any.
                  incompleteRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with a message, reasoning or tools that the chat template drops
                      or changes, if any.
                  overlappingRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Eval and test rows that are also in the training data, if any. They make
                      the loss look too good. With concatenate, this counts documents, not blocks.
                  supervisedTokens:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Tokens that contribute to the loss in one epoch.
                  images:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Distinct images in all splits, if there are any.
                  scaledImages:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: 'Of those: the ones that have more pixels than the model is given.'
                  imageTokens:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Tokens that images take in one epoch.
                  sources:
                    type: array
                    items:
                      type: object
                      properties:
                        uri:
                          type: string
                          maxLength: 2048
                          description: The source's URI.
                        trainRows:
                          type: integer
                          maximum: 9007199254740992
                          minimum: 0
                          description: Its rows in one epoch, after repeat.
                      required:
                      - uri
                      - trainRows
                    maxItems: 17
                    description: 'With data.mix: the training rows from data.train, and from each source
                      in the list.'
                required:
                - trainRows
                - evalRows
                - droppedRows
                - truncatedRows
                - supervisedTokens
                description: Row and token counts.
              trials:
                type: object
                properties:
                  total:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The total number of trials.
                  running:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Running trials.
                  completed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Trials that ran to completion.
                  pruned:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Trials stopped early by search.asha or the time budget. They are ranked
                      like the others.
                  failed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Trials that diverged or crashed. They cannot be the best trial.
                  skipped:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Trials that never started because the time budget ran out, if any.
                required:
                - total
                description: How many trials are in each state.
              metrics:
                type: object
                properties:
                  reward:
                    type: number
                    description: 'Under grpo: the mean reward of the latest step''s answers.'
                  evalReward:
                    type: number
                    description: The mean reward of the best checkpoint's answers to the eval rows.
                  baseEvalReward:
                    type: number
                    description: evalReward before training.
                  answerLength:
                    type: number
                    minimum: 0
                    description: 'Under grpo and distill: the mean tokens of the latest step''s answers.'
                  cutShare:
                    type: number
                    minimum: 0
                    description: The share of those answers that reached a limit before they ended.
                  noSignalShare:
                    type: number
                    minimum: 0
                    description: 'Under grpo: the share of the latest step''s prompts whose answers all
                      got the same reward, and so taught nothing.'
                  preferenceAccuracy:
                    type: number
                    minimum: 0
                    description: 'Under dpo and orpo: the share of pairs whose chosen answer has the higher
                      reward. This and the next four are from the best checkpoint''s evaluation, or without
                      one from the latest step.'
                  rewardMargin:
                    type: number
                    description: The mean reward of the chosen answers, less that of the rejected ones.
                  chosenLogprob:
                    type: number
                    description: The mean log-probability of a chosen answer. Under kto, those are the
                      good ones.
                  rejectedLogprob:
                    type: number
                    description: The mean log-probability of a rejected answer.
                  baseChosenLogprob:
                    type: number
                    description: 'Under dpo and kto: chosenLogprob before training, on the same rows.'
                  unseenPreferenceAccuracy:
                    type: number
                    minimum: 0
                    description: 'Under dpo and orpo: preferenceAccuracy of the exported weights on the
                      test pairs, or else the eval pairs, without those whose prompts it has seen.'
                  baseEvalLoss:
                    type: number
                    minimum: 0
                    description: The base model's eval loss, on the same eval split as the trials.
                  testLoss:
                    type: number
                    minimum: 0
                    description: The best trial's loss on the test split.
                description: The base model's eval loss, and the best trial's other metrics.
              best:
                type: object
                properties:
                  trial:
                    type: string
                    maxLength: 16
                    description: The trial's number.
                  config:
                    type: object
                    description: 'The settings that training.fromSweep inherits: the trial''s, except
                      for training length and evaluation, checkpoint and logging settings. They can be
                      pasted under training.'
                    x-kubernetes-preserve-unknown-fields: true
                  objective:
                    type: string
                    maxLength: 16
                    description: The objective that those settings are for, unless it is sft.
                  evalLoss:
                    type: number
                    minimum: 0
                    description: 'The eval loss of the best checkpoint: the lowest of all, unless selectBy
                      picks it. grpo has none.'
                  score:
                    type: number
                    description: 'With evaluation.selectBy, or under grpo: the best score of any trial
                      on the eval rows.'
                  step:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The step of that eval loss.
                  checkpointUri:
                    type: string
                    maxLength: 2048
                    description: The checkpoint of that step.
                  modelUri:
                    type: string
                    maxLength: 2048
                    description: 'At the end: the verified export of that checkpoint.'
                  baseModelUri:
                    type: string
                    maxLength: 2048
                    description: The adapter's base model, if that is in storage rather than on the Hub.
                  mergedModelUri:
                    type: string
                    maxLength: 2048
                    description: 'With output.merge: the verified transformers model with the adapter
                      merged in.'
                required:
                - trial
                - config
                - step
                - checkpointUri
                description: The best checkpoint so far.
              leaderboard:
                type: array
                items:
                  type: object
                  properties:
                    trial:
                      type: string
                      maxLength: 16
                      description: The trial's number.
                    state:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: Running, Completed, Pruned, Failed, or Interrupted (waiting for a worker
                        to resume it).
                    params:
                      type: object
                      description: The trial's hyperparameters, by their paths in search.space. Lists
                        are shown as short strings.
                      x-kubernetes-preserve-unknown-fields: true
                    evalLoss:
                      type: number
                      minimum: 0
                      description: The eval loss of the trial's best checkpoint.
                    score:
                      type: number
                      description: 'With evaluation.selectBy: that checkpoint''s score on the eval rows,
                        which ranks the trial.'
                    step:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The step of that eval loss.
                    reason:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: The CamelCase reason, if the trial failed.
                    message:
                      type: string
                      maxLength: 2000
                      description: The error message, if the trial failed.
                  required:
                  - trial
                  - state
                  - params
                maxItems: 10
                description: The best ten trials.
              failures:
                type: array
                items:
                  type: object
                  properties:
                    trial:
                      type: string
                      maxLength: 16
                      description: The trial's number.
                    state:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: Running, Completed, Pruned, Failed, or Interrupted (waiting for a worker
                        to resume it).
                    params:
                      type: object
                      description: The trial's hyperparameters, by their paths in search.space. Lists
                        are shown as short strings.
                      x-kubernetes-preserve-unknown-fields: true
                    evalLoss:
                      type: number
                      minimum: 0
                      description: The eval loss of the trial's best checkpoint.
                    score:
                      type: number
                      description: 'With evaluation.selectBy: that checkpoint''s score on the eval rows,
                        which ranks the trial.'
                    step:
                      type: integer
                      maximum: 9007199254740992
                      minimum: 0
                      description: The step of that eval loss.
                    reason:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: The CamelCase reason, if the trial failed.
                    message:
                      type: string
                      maxLength: 2000
                      description: The error message, if the trial failed.
                  required:
                  - trial
                  - state
                  - params
                maxItems: 10
                description: The first ten trials that failed.
              trialsUri:
                type: string
                maxLength: 2048
                description: 'At the end: a CSV file with a row for every trial.'
              mlflow:
                type: object
                properties:
                  runId:
                    type: string
                    maxLength: 2000
                    description: The run's ID in MLflow or W&B.
                  uri:
                    type: string
                    maxLength: 2048
                    description: The run's page in W&B, or the folder of its offline files or of TensorBoard's.
                  problem:
                    type: string
                    maxLength: 2000
                    description: The error, if logging is failing.
                description: The state of MLflow tracking.
              wandb:
                type: object
                properties:
                  runId:
                    type: string
                    maxLength: 2000
                    description: The run's ID in MLflow or W&B.
                  uri:
                    type: string
                    maxLength: 2048
                    description: The run's page in W&B, or the folder of its offline files or of TensorBoard's.
                  problem:
                    type: string
                    maxLength: 2000
                    description: The error, if logging is failing.
                description: The state of tracking in Weights & Biases.
              tensorboard:
                type: object
                properties:
                  runId:
                    type: string
                    maxLength: 2000
                    description: The run's ID in MLflow or W&B.
                  uri:
                    type: string
                    maxLength: 2048
                    description: The run's page in W&B, or the folder of its offline files or of TensorBoard's.
                  problem:
                    type: string
                    maxLength: 2000
                    description: The error, if logging is failing.
                description: The state of TensorBoard's event files.
            description: Progress and results.
            default:
              observedGeneration: -1
