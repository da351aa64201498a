# Generated from api/tunewright_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: batchinferences.tunewright.dev
spec:
  group: tunewright.dev
  scope: Namespaced
  names:
    kind: BatchInference
    plural: batchinferences
    singular: batchinference
    shortNames:
    - infer
    - inference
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
    - name: Answered
      type: integer
      jsonPath: .status.rows.succeeded
    - name: Failed
      type: integer
      jsonPath: .status.rows.failed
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
        description: Generates a prediction for every row of a dataset, and stores the results.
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
                  format:
                    enum:
                    - parquet
                    - jsonl
                    - csv
                    type: string
                    description: 'The file format of the predictions in status.outputUri. Default: parquet.'
                  columnPrefix:
                    type: string
                    maxLength: 32
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-zA-Z][a-zA-Z0-9_]*)$')
                      message: start with a letter, and use only letters, digits and _
                    description: Goes before the name of each column that this job adds, such as judge_.
                      An input that has another job's predictions needs one.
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
                  endpoint:
                    type: object
                    properties:
                      url:
                        type: string
                        maxLength: 512
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(https?://[-._a-zA-Z0-9]+(:[0-9]{1,5})?(/[-._~a-zA-Z0-9/]*)?)$')
                          message: write it as https://host/v1, with no password or query; name a key
                            in apiKeyEnv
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
                          message: write the name of a variable, such as OPENAI_API_KEY, and never the
                            key itself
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
                    description: 'Instead of name: a model behind OpenAI''s chat API. The job sends it
                      the rows'' prompts.'
                x-kubernetes-validations:
                - rule: (has(self.name) || has(self.uri) || has(self.from) || has(self.endpoint))
                  message: set name (a model on the Hub), uri (a folder), from (another job) or endpoint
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
                - rule: '!(has(self.endpoint) && (has(self.name) || has(self.uri) || has(self.from) ||
                    has(self.adapter)))'
                  message: endpoint cannot be combined with name, uri, from or adapter; remove one of
                    them
                  fieldPath: .endpoint
                description: The model to run. It is loaded once for every compute.gpusPerModel GPUs,
                  or CPU worker.
              data:
                type: object
                properties:
                  input:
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
                    description: The input data.
                  columns:
                    type: object
                    properties:
                      prompt:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The prompt column.
                      messages:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column with a list of chat messages. A final assistant turn is
                          left out of the prompt.
                      text:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column with plain text, which the model continues without a chat
                          template.
                      reference:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column of reference answers, for scoring predictions. It is never
                          part of the prompt. If it is the messages column, the final assistant turn is
                          the reference.
                      images:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'The column with an image or a list of them: paths, URLs, data: URLs
                          or bytes. Unset: the one that the model was trained on; or image, images or
                          a metadata file''s file_name.'
                    x-kubernetes-validations:
                    - rule: '!(has(self.prompt) && has(self.messages))'
                      message: prompt and messages cannot both be set; remove one of them
                      fieldPath: .messages
                    - rule: '!(has(self.prompt) && has(self.text))'
                      message: prompt and text cannot both be set; remove one of them
                      fieldPath: .text
                    - rule: '!(has(self.messages) && has(self.text))'
                      message: messages and text cannot both be set; remove one of them
                      fieldPath: .text
                    description: 'Custom column names. Unset: the columns that the model was trained on,
                      or else detected.'
                  ignoreColumns:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                    maxItems: 16
                    description: Columns that no prompt is made of, such as images that the model is not
                      to see. The output keeps them.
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
                  promptTemplate:
                    type: string
                    maxLength: 16384
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                      message: name at least one column, as in {question}, and escape other braces by
                        doubling them
                    description: 'Builds the prompt from column names in braces. The chat template is
                      applied to the result. Unset: the template that the model was trained with, if any.'
                  systemPrompt:
                    type: string
                    maxLength: 16384
                    description: 'The system message for rows that have none. An empty string adds none.
                      Unset: the one that the model was trained with, if any.'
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
                    description: A chat template to use instead of the model's own.
                  chatTemplateArgs:
                    type: object
                    description: Variables for the chat template, such as enable_thinking. They override
                      those that the model was trained with, and a row's chat_template_kwargs override
                      both.
                    x-kubernetes-preserve-unknown-fields: true
                  maxLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'Maximum tokens per prompt. A longer prompt is a row error and is never
                      truncated. Unset: the model''s context length, or 2048 if it has none.'
                required:
                - input
                x-kubernetes-validations:
                - rule: '!(has(self.promptTemplate) && (has(self.columns) && has(self.columns.prompt)
                    || has(self.columns) && has(self.columns.messages) || has(self.columns) && has(self.columns.text)))'
                  message: promptTemplate and a column both set the prompt; remove one of them
                  fieldPath: .promptTemplate
                - rule: '!(has(self.systemPrompt) && size(self.systemPrompt) > 0 && has(self.columns)
                    && has(self.columns.text))'
                  message: plain text has no system message; remove systemPrompt, or name the column as
                    prompt
                  fieldPath: .systemPrompt
                description: The input data, and how prompts are built from it.
              generation:
                type: object
                properties:
                  maxNewTokens:
                    type: integer
                    maximum: 1048576
                    minimum: 1
                    description: 'Maximum tokens to generate per row. Generation also stops at the model''s
                      context length. Default: 256.'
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
                    description: 'The sampling seed. It is combined with each row''s index. Default: 42.'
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
                    description: Every answer is one of these texts. Any reasoning before it is left free.
                  probabilities:
                    type: boolean
                    description: 'Predicts the likeliest of choices, with no reasoning, and adds the columns
                      confidence and probabilities. Each choice counts with its stop token, and together
                      they add up to 1. Default: false.'
                  jsonSchema:
                    type: object
                    description: A JSON Schema that every answer fits, unless it is cut short. Properties
                      are written in the order of required, and then by name. Any reasoning before the
                      answer is left free.
                    x-kubernetes-preserve-unknown-fields: true
                  engine:
                    enum:
                    - transformers
                    - vllm
                    type: string
                    description: 'The inference engine. vllm needs a causal model. On a cluster it needs
                      GPUs, and uses a separate image. Default: transformers.'
                  precision:
                    enum:
                    - auto
                    - fp32
                    - bf16
                    - fp16
                    type: string
                    description: 'The dtype of the weights. auto is bf16 on GPUs that support it, and
                      otherwise fp32. Default: auto.'
                  maxFailedRows:
                    x-kubernetes-int-or-string: true
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 0 : self.matches(r''^(100|[0-9]{1,2}([.][0-9]{1,6})?)%$'')'
                      message: write a number of rows, such as 10, or a percentage, such as 0.5%
                    description: 'The job fails if more rows than this get an error: a count, or a percentage
                      such as 5%. Default: 1%.'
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
                - rule: '!(has(self.probabilities) && self.probabilities && has(self.temperature) && self.temperature
                    > 0.0)'
                  message: with probabilities the prediction is the likeliest choice; remove temperature
                  fieldPath: .temperature
                - rule: '!(has(self.stop) && size(self.stop) > 0 && (has(self.choices) || has(self.jsonSchema)))'
                  message: a stop string could cut a structured answer; remove stop
                  fieldPath: .stop
                - rule: '!(has(self.engine) && self.engine == ''vllm'' && has(self.probabilities) && self.probabilities)'
                  message: vllm gives no probabilities of choices; use the transformers engine
                  fieldPath: .probabilities
                - rule: '!(has(self.engine) && self.engine == ''vllm'' && has(self.temperature) && self.temperature
                    > 2.0)'
                  message: vllm takes a temperature of at most 2; lower it, or use the transformers engine
                  fieldPath: .temperature
                description: The engine and decoding settings.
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
                    description: 'The model to compare with, on the same rows and with the same decoding.
                      Unset: none.'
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
                x-kubernetes-validations:
                - rule: ((has(self.metrics) && size(self.metrics) > 0 || has(self.custom) && size(self.custom)
                    > 0) || has(self.judges) && size(self.judges) > 0)
                  message: list at least one metric, under metrics, custom or judges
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
                - rule: '!has(self.require) || self.require.all(r, has(r.suite) || (r.metric == ''preferenceAccuracy''
                    || (has(self.metrics) && r.metric in self.metrics || has(self.custom) && self.custom.exists(c,
                    c.name == r.metric) || has(self.judges) && self.judges.exists(j, j.name == r.metric))))'
                  message: a required metric is not computed; list it under metrics, custom or judges
                  fieldPath: .require
                - rule: '!(has(self.require) && self.require.exists(each, has(each.metric) && each.metric
                    == ''preferenceAccuracy''))'
                  message: preferenceAccuracy comes from training under dpo or orpo; require another metric
                  fieldPath: .require
                - rule: '!(has(self.require) && self.require.exists(each, (has(each.beatsBaseline) &&
                    each.beatsBaseline || has(each.maxDrop))) && !(has(self.baseline)))'
                  message: beatsBaseline and maxDrop need a model to compare with; set baseline, or use
                    atLeast
                  fieldPath: .require
                - rule: '!(has(self.require) && self.require.exists(each, has(each.suite)))'
                  message: only a job that trains has suites; remove suite
                  fieldPath: .require
                description: Scores the predictions, with confidence intervals, a baseline and quality
                  gates.
            required:
            - model
            - data
            x-kubernetes-validations:
            - rule: '!(has(self.generation) && has(self.generation.engine) && self.generation.engine ==
                ''vllm'' && !(has(self.compute) && has(self.compute.gpusPerWorker) && self.compute.gpusPerWorker
                > 0))'
              message: vllm needs a GPU; set compute.gpusPerWorker, or use the transformers engine
              fieldPath: .generation.engine
            - rule: '!(has(self.evaluation) && has(self.evaluation.metrics) && self.evaluation.metrics.exists(m,
                m != ''jsonValid'') && !(has(self.data) && has(self.data.columns) && has(self.data.columns.reference)))'
              message: these metrics need reference answers; name their column as data.columns.reference
              fieldPath: .evaluation.metrics
            - rule: '!(has(self.compute) && has(self.compute.strategy) && self.compute.strategy != ''ddp'')'
              message: strategy applies only to training; remove it
              fieldPath: .compute.strategy
            - rule: '!(has(self.compute) && has(self.compute.activationCheckpointing) && self.compute.activationCheckpointing)'
              message: activationCheckpointing applies only to training; remove it
              fieldPath: .compute.activationCheckpointing
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.data) && has(self.data.chatTemplate))'
              message: data.chatTemplate does not apply to model.endpoint; remove it
              fieldPath: .data.chatTemplate
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.data) && has(self.data.maxLength))'
              message: data.maxLength does not apply to model.endpoint; remove it
              fieldPath: .data.maxLength
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.data) && has(self.data.columns)
                && has(self.data.columns.text))'
              message: data.columns.text does not apply to model.endpoint; name the column as prompt
              fieldPath: .data.columns.text
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.generation) && has(self.generation.engine)
                && self.generation.engine == ''vllm'')'
              message: generation.engine does not apply to model.endpoint; remove it
              fieldPath: .generation.engine
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.generation) && has(self.generation.probabilities)
                && self.generation.probabilities)'
              message: generation.probabilities does not apply to model.endpoint; remove it
              fieldPath: .generation.probabilities
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.generation) && has(self.generation.precision)
                && self.generation.precision != ''auto'' && !((has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.name) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.uri) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.from))))'
              message: generation.precision does not apply to model.endpoint; remove it
              fieldPath: .generation.precision
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.compute) && has(self.compute.gpusPerWorker)
                && self.compute.gpusPerWorker > 0 && !((has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.name) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.uri) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.from))))'
              message: compute.gpusPerWorker does not apply to model.endpoint; remove it
              fieldPath: .compute.gpusPerWorker
            - rule: '!(has(self.model) && has(self.model.endpoint) && has(self.compute) && has(self.compute.workers)
                && self.compute.workers > 1 && !((has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.name) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.uri) || has(self.evaluation) && has(self.evaluation.baseline)
                && has(self.evaluation.baseline.from))))'
              message: compute.workers does not apply to model.endpoint; raise its concurrency instead
              fieldPath: .compute.workers
            - rule: has(self.output) == has(oldSelf.output) && (!has(self.output) || self.output == oldSelf.output)
              message: output cannot be changed; for a new run, use a new metadata.name
              fieldPath: .output
            - rule: has(self.model) == has(oldSelf.model) && (!has(self.model) || self.model == oldSelf.model)
              message: model cannot be changed; for a new run, use a new metadata.name
              fieldPath: .model
            - rule: has(self.data) == has(oldSelf.data) && (!has(self.data) || self.data == oldSelf.data)
              message: data cannot be changed; for a new run, use a new metadata.name
              fieldPath: .data
            - rule: has(self.generation) == has(oldSelf.generation) && (!has(self.generation) || self.generation
                == oldSelf.generation)
              message: generation cannot be changed; for a new run, use a new metadata.name
              fieldPath: .generation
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
              rows:
                type: object
                properties:
                  total:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows in the input.
                  succeeded:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows written with a prediction.
                  failed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows written with an error.
                  cutShort:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Predictions that reached maxNewTokens or the context length, if any.
                  unspellable:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Prompts with unknown tokens (characters missing from the tokenizer's
                      vocabulary), if any.
                  unparsed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Predictions with a tool call that does not parse, if any. They count
                      as succeeded.
                  scored:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with a reference. Failed rows score 0.
                required:
                - total
                description: Row counts.
              metrics:
                type: object
                properties:
                  exactMatch:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: The metric exactMatch of the rows that are scored so far, also without
                      evaluation.
                  rougeL:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: Likewise the metric rougeL.
                  rowsPerSecond:
                    type: number
                    minimum: 0
                    description: The throughput of this attempt over all workers, excluding model loading.
                description: Scores and throughput.
              choices:
                type: object
                maxProperties: 1024
                description: 'With generation.choices: how many rows got each.'
                additionalProperties:
                  type: integer
                  maximum: 9007199254740992
                  minimum: 0
              outputUri:
                type: string
                maxLength: 2048
                description: The predictions folder, set once all rows are written. Its files have the
                  input columns plus row_index, prediction, finish_reason and error; with tools or a reasoning
                  model, also tool_calls and reasoning.
            description: Progress and results.
            default:
              observedGeneration: -1
