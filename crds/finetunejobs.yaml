# Generated from api/tunewright_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: finetunejobs.tunewright.dev
spec:
  group: tunewright.dev
  scope: Namespaced
  names:
    kind: FineTuneJob
    plural: finetunejobs
    singular: finetunejob
    shortNames:
    - ftj
    - finetune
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
    - name: Eval Loss
      type: number
      jsonPath: .status.metrics.evalLoss
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Fine-tunes a Hugging Face language model, and exports the verified result.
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
                  message: the name goes into a label; shorten it to 63 characters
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
                    description: 'Worker pods. Each runs one process per GPU, or one if it has no GPU.
                      Default: 1.'
                  gpusPerWorker:
                    type: integer
                    maximum: 64
                    minimum: 0
                    description: 'NVIDIA GPUs in each worker. Default: 0.'
                  gpuType:
                    type: string
                    maxLength: 63
                    minLength: 1
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                      message: a label's value takes letters and digits, with '-', '_' or '.' between
                        them
                    description: Run workers only on nodes whose GPU label (the chart's gpuLabel) has
                      this value.
                  cpu:
                    x-kubernetes-int-or-string: true
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self > 0 : self.matches(r''^([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*|[1-9][0-9]*m)$'')'
                      message: write a number of cores above zero, such as 4 or 500m
                    description: 'Cores for each worker. Unset: 3 per GPU, or 2 without GPUs.'
                  memory:
                    type: string
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*)[MGT]i?)$')
                      message: write a size with its unit, such as 16Gi or 512Mi
                    description: 'Memory for each worker. Unset: 12Gi per GPU, or 8Gi without GPUs.'
                  ephemeralStorage:
                    type: string
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([1-9][0-9]*([.][0-9]+)?|0[.][0-9]*[1-9][0-9]*)[MGT]i?)$')
                      message: write a size with its unit, such as 16Gi or 512Mi
                    description: 'Local disk for each worker, which holds the downloaded model. Unset:
                      not reserved.'
                  strategy:
                    enum:
                    - ddp
                    - fsdp
                    - deepspeed
                    type: string
                    description: 'How the work is shared. With ddp every process holds the whole model;
                      fsdp and deepspeed give each a part of it. Default: ddp.'
                  zeroStage:
                    type: integer
                    maximum: 3
                    minimum: 1
                    description: 'What deepspeed shares out: 1 the optimizer, 2 also the gradients, 3
                      also the weights. Unset: 3.'
                  offload:
                    type: object
                    properties:
                      optimizer:
                        type: boolean
                        description: 'Keep the optimizer''s state in host memory, and update the weights
                          on the CPU. Default: false.'
                      parameters:
                        type: boolean
                        description: 'Keep the weights in host memory, apart from the block that is being
                          computed. Default: false.'
                    description: What fsdp or deepspeed moves from the GPUs to host memory.
                  microBatchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The most rows in one forward pass. It changes memory and speed, not the
                      result.
                  activationCheckpointing:
                    type: boolean
                    description: 'Save memory by computing activations again in the backward pass. Default:
                      false.'
                  acceleration:
                    enum:
                    - auto
                    - none
                    type: string
                    description: 'With auto, the job takes the fastest path that is known to be right
                      for the model and the device; with none, the plain one. It changes speed, rounding
                      and dropout masks, never the rows or the objective. Default: auto.'
                  nodeSelector:
                    type: object
                    maxProperties: 64
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$'))
                      message: a label's key is a name with an optional prefix, such as pool or example.com/team
                    description: Labels that a worker's node must have.
                    additionalProperties:
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches(r'^(([a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?)?)$')
                        message: a label's value takes letters and digits, with '-', '_' or '.' between
                          them
                  tolerations:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: 'The taint''s key. Unset, with Exists: every taint.'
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
                          description: 'The taint''s effect. Unset: every effect.'
                        tolerationSeconds:
                          type: integer
                          description: How long a NoExecute taint is tolerated.
                      x-kubernetes-validations:
                      - rule: '!has(self.operator) || self.operator != ''Exists'' || !has(self.value)
                          || self.value == '''''
                        message: Exists takes no value; remove value, or use Equal
                        fieldPath: .value
                      - rule: has(self.key) && self.key != '' || (has(self.operator) && self.operator
                          == 'Exists')
                        message: name the taint's key, or use operator Exists to tolerate every taint
                        fieldPath: .key
                    maxItems: 64
                    description: Taints that workers tolerate. Workers with GPUs always tolerate nvidia.com/gpu.
                x-kubernetes-validations:
                - rule: '!has(self.gpuType) || (has(self.gpusPerWorker) && self.gpusPerWorker > 0)'
                  message: gpuType needs a GPU; set gpusPerWorker to 1 or more, or remove gpuType
                  fieldPath: .gpuType
                - rule: '!has(self.zeroStage) || (has(self.strategy) && self.strategy == ''deepspeed'')'
                  message: zeroStage needs strategy deepspeed; set that, or remove zeroStage
                  fieldPath: .zeroStage
                - rule: '!((has(self.offload) && has(self.offload.optimizer) && self.offload.optimizer)
                    || (has(self.offload) && has(self.offload.parameters) && self.offload.parameters))
                    || (has(self.strategy) && self.strategy != ''ddp'')'
                  message: ddp offloads nothing; set strategy to fsdp or deepspeed, or remove offload
                  fieldPath: .offload
                - rule: '!has(self.strategy) || self.strategy != ''fsdp'' || (has(self.offload) && has(self.offload.optimizer)
                    && self.offload.optimizer) == (has(self.offload) && has(self.offload.parameters) &&
                    self.offload.parameters)'
                  message: fsdp offloads optimizer and parameters together; set both, or use deepspeed
                  fieldPath: .offload
                - rule: '!(has(self.offload) && has(self.offload.parameters) && self.offload.parameters)
                    || !has(self.zeroStage) || self.zeroStage == 3'
                  message: only zeroStage 3 offloads parameters; set that, or offload the optimizer alone
                  fieldPath: .offload
                description: The hardware. A change applies from the next attempt.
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
                    description: 'The identity of all pods, such as one with access to a bucket. Unset:
                      one for this job.'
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
                        message: a label's value takes letters and digits, with '-', '_' or '.' between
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
                          description: Its value. Give a secret through valueFrom.
                        valueFrom:
                          type: object
                          description: 'Its source, as in a pod: secretKeyRef, configMapKeyRef or fieldRef.'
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
                    description: Secrets and ConfigMaps to take variables from, as in a pod, for the head
                      and the workers.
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
                            message: names that start with tunewright- are taken; choose another
                          description: The volume's name. Put its source beside it, as in a pod.
                      required:
                      - name
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    description: Volumes for the head and the workers. Those that URIs name are mounted
                      without this.
                  volumeMounts:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          minLength: 1
                          maxLength: 63
                          description: One of pod.volumes.
                        mountPath:
                          type: string
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(/.+)$')
                            message: write an absolute path, such as /data
                          description: Where the volume appears.
                        subPath:
                          type: string
                          description: Mount only this part of the volume.
                        readOnly:
                          type: boolean
                          description: Forbid writing.
                      required:
                      - name
                      - mountPath
                    maxItems: 32
                    description: Where the head and the workers mount pod.volumes.
                x-kubernetes-validations:
                - rule: '!has(self.volumeMounts) || self.volumeMounts.all(mount, has(self.volumes) &&
                    self.volumes.exists(volume, volume.name == mount.name))'
                  message: a mount names a volume that pod.volumes lacks; add the volume or correct the
                    name
                  fieldPath: .volumeMounts
                - rule: '!has(self.volumes) || self.volumes.all(a, self.volumes.exists_one(b, a.name ==
                    b.name))'
                  message: two volumes have one name; rename one
                  fieldPath: .volumes
                description: Settings for the job's pods. A change applies from the next attempt.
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
                        s3:// or gs://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path or pvc://claim/path
                    description: 'The folder that gets the run directory: s3://, gs:// or pvc://claim/path.
                      Unset: the chart''s defaults.outputUri, or locally the work directory.'
                  runId:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                      message: start with a letter or digit, and use only those, '-', '_' and '.'
                    description: 'Fixes the run directory''s name, so that a re-created resource takes
                      up the same run. Advised under GitOps. Unset: each resource gets a run of its own.'
                  merge:
                    type: boolean
                    description: 'Also write the adapter merged into its base model, as status.mergedModelUri.
                      Default: false.'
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
                      message: a label's value takes letters and digits, with '-', '_' or '.' between
                        them
                    description: The Kueue LocalQueue that admits each attempt. Without Kueue it has no
                      effect.
                  backoffLimit:
                    type: integer
                    maximum: 1000
                    minimum: 0
                    description: 'Unexplained crashes to retry since the last new checkpoint. Evictions
                      do not count, and a mistake in the job is never retried. Default: 3.'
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
                    description: How long all attempts together may take. Time spent queued or suspended
                      does not count.
                  suspend:
                    type: boolean
                    description: 'Free the pods. Set it back to go on from the last checkpoint. Default:
                      false.'
                  retryToken:
                    type: string
                    maxLength: 63
                    description: Change it to make a failed job go on from its last checkpoint.
                description: Retries, deadlines and suspension.
              model:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 200
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                      message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri in place
                        of name
                    description: A causal or encoder-decoder model on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B.
                  revision:
                    type: string
                    minLength: 1
                    maxLength: 200
                    description: 'The Hub branch, tag or commit. The run keeps the commit that it first
                      finds. Unset: main.'
                  uri:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(.*://.*)$')
                      message: a plain path works only with `tunewright run`; on a cluster use pvc://,
                        s3:// or gs://
                    - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                      message: a URI cannot contain '..'; write the full path
                    - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?)$'')'
                      message: write it as s3://bucket/path, gs://bucket/path or pvc://claim/path
                    description: A folder written by save_pretrained, with its tokenizer, in place of
                      name. An adapter is merged into its base model first.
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
                        description: Its name, in this namespace.
                    required:
                    - name
                    description: Another job, whose result is the model, in place of name. This job waits
                      for it.
                  quantization:
                    type: string
                    description: Hold the frozen weights in 4 bits while an adapter is trained (QLoRA).
                      It needs ddp.
                    enum:
                    - nf4
                x-kubernetes-validations:
                - rule: has(self.name) || has(self.uri) || has(self.from)
                  message: set name (a model on the Hub), uri (a folder) or from (another job)
                - rule: '!(has(self.name) && has(self.uri))'
                  message: name and uri cannot both be set; remove one of them
                  fieldPath: .uri
                - rule: '!(has(self.from) && (has(self.name) || has(self.uri)))'
                  message: from takes the place of name and uri; remove one of them
                  fieldPath: .from
                - rule: has(self.name) || !has(self.revision)
                  message: revision applies only to a Hub name; remove it
                  fieldPath: .revision
                description: The model to start from.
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
                            s3:// or gs://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, pvc://claim/path, configmap://name/key,
                            https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would show in status and logs; copy the file to
                            a bucket or a claim
                        description: A file, folder or glob on s3://, gs://, pvc:// or configmap://; a
                          file on https://; or a data set on the Hub, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: Which configuration of a Hub data set, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split's name; for a part, use limit
                        description: 'Which split of a Hub data set. Unset: train, validation or test,
                          after this field''s name; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. The run keeps the commit that it
                          first finds. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Leave out the first so many rows of data. A header is not one of
                          them. Default: 0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read only this many rows, from the top or after those skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - xlsx
                        - text
                        type: string
                        description: 'Unset: told from each file''s first bytes and its name. json covers
                          JSON Lines.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'What separates the cells. Unset: a comma, semicolon, tab or
                              bar, whichever the header has.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'Such as cp1252 or shift_jis. Unset: UTF-8. A byte order mark
                              wins over this.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose cells. If false they are text,
                              as in many TSV files. Default: true.'
                        description: How CSV and TSV files are written.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'Which sheet of an xlsx file. Unset: the only visible one that has
                          the needed columns.'
                    required:
                    - uri
                    x-kubernetes-validations:
                    - rule: '!has(self.config) || self.uri.startsWith(''hf://'')'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!has(self.split) || self.uri.startsWith(''hf://'')'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!has(self.revision) || self.uri.startsWith(''hf://'')'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    description: The rows to train on.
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
                            s3:// or gs://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, pvc://claim/path, configmap://name/key,
                            https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would show in status and logs; copy the file to
                            a bucket or a claim
                        description: A file, folder or glob on s3://, gs://, pvc:// or configmap://; a
                          file on https://; or a data set on the Hub, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: Which configuration of a Hub data set, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split's name; for a part, use limit
                        description: 'Which split of a Hub data set. Unset: train, validation or test,
                          after this field''s name; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. The run keeps the commit that it
                          first finds. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Leave out the first so many rows of data. A header is not one of
                          them. Default: 0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read only this many rows, from the top or after those skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - xlsx
                        - text
                        type: string
                        description: 'Unset: told from each file''s first bytes and its name. json covers
                          JSON Lines.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'What separates the cells. Unset: a comma, semicolon, tab or
                              bar, whichever the header has.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'Such as cp1252 or shift_jis. Unset: UTF-8. A byte order mark
                              wins over this.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose cells. If false they are text,
                              as in many TSV files. Default: true.'
                        description: How CSV and TSV files are written.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'Which sheet of an xlsx file. Unset: the only visible one that has
                          the needed columns.'
                    required:
                    - uri
                    x-kubernetes-validations:
                    - rule: '!has(self.config) || self.uri.startsWith(''hf://'')'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!has(self.split) || self.uri.startsWith(''hf://'')'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!has(self.revision) || self.uri.startsWith(''hf://'')'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    description: The rows to score on. With none of eval, evalRows and evalFraction, 5%
                      of the training rows are held out, at least 1 and at most 500.
                  evalRows:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Hold out this many training rows, chosen by training.seed.
                  evalFraction:
                    type: number
                    minimum: 0
                    exclusiveMaximum: true
                    description: Hold out this share of the training rows. 0 turns evaluation off.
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
                            s3:// or gs://
                        - rule: '!self.contains(''://'') || !(self + ''/'').contains(''/../'')'
                          message: a URI cannot contain '..'; write the full path
                        - rule: '!self.contains(''://'') || self.matches(r''^(((s3|gs)://[a-z0-9][-a-z0-9._]*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?)(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/[^/]*)?|hf://datasets/[a-zA-Z0-9][-._a-zA-Z0-9]*/[a-zA-Z0-9][-._a-zA-Z0-9]*(/.*)?|https://[^/
                            ]+/[^ ]*)$'')'
                          message: write it as s3://bucket/path, gs://bucket/path, pvc://claim/path, configmap://name/key,
                            https://host/file or hf://datasets/owner/name
                        - rule: '!self.matches(r''^https://[^/]*@'')'
                          message: a password in a URL would show in status and logs; copy the file to
                            a bucket or a claim
                        description: A file, folder or glob on s3://, gs://, pvc:// or configmap://; a
                          file on https://; or a data set on the Hub, as hf://datasets/owner/name.
                      config:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: Which configuration of a Hub data set, if it has several.
                      split:
                        type: string
                        minLength: 1
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^([-._a-zA-Z0-9]+)$')
                          message: write a split's name; for a part, use limit
                        description: 'Which split of a Hub data set. Unset: train, validation or test,
                          after this field''s name; for input, the only split or else test.'
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. The run keeps the commit that it
                          first finds. Unset: main.'
                      skip:
                        type: integer
                        maximum: 2147483647
                        minimum: 0
                        description: 'Leave out the first so many rows of data. A header is not one of
                          them. Default: 0.'
                      limit:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: Read only this many rows, from the top or after those skipped.
                      fileType:
                        enum:
                        - csv
                        - json
                        - parquet
                        - xlsx
                        - text
                        type: string
                        description: 'Unset: told from each file''s first bytes and its name. json covers
                          JSON Lines.'
                      csv:
                        type: object
                        properties:
                          delimiter:
                            type: string
                            maxLength: 8
                            x-kubernetes-validations:
                            - rule: self.matches(r'^([^"\r\n])$')
                              message: write one character, such as ";", or "\t" in double quotes
                            description: 'What separates the cells. Unset: a comma, semicolon, tab or
                              bar, whichever the header has.'
                          encoding:
                            type: string
                            minLength: 1
                            maxLength: 200
                            description: 'Such as cp1252 or shift_jis. Unset: UTF-8. A byte order mark
                              wins over this.'
                          quoted:
                            type: boolean
                            description: 'Whether double quotes enclose cells. If false they are text,
                              as in many TSV files. Default: true.'
                        description: How CSV and TSV files are written.
                      sheet:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'Which sheet of an xlsx file. Unset: the only visible one that has
                          the needed columns.'
                    required:
                    - uri
                    x-kubernetes-validations:
                    - rule: '!has(self.config) || self.uri.startsWith(''hf://'')'
                      message: config applies only to an hf://datasets/ URI; remove it
                      fieldPath: .config
                    - rule: '!has(self.split) || self.uri.startsWith(''hf://'')'
                      message: split applies only to an hf://datasets/ URI; remove it
                      fieldPath: .split
                    - rule: '!has(self.revision) || self.uri.startsWith(''hf://'')'
                      message: revision applies only to an hf://datasets/ URI; remove it
                      fieldPath: .revision
                    description: Rows that are scored once, on the exported weights.
                  testRows:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Hold out this many training rows for the test.
                  testFraction:
                    type: number
                    minimum: 0
                    exclusiveMaximum: true
                    description: Hold out this share of the training rows for the test.
                    maximum: 1
                  format:
                    enum:
                    - auto
                    - alpaca
                    - completion
                    - chat
                    - text
                    type: string
                    description: 'How a row is read; auto goes by the columns. Default: auto.'
                  columns:
                    type: object
                    properties:
                      prompt:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that the model is given.
                      completion:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that the model learns to write.
                      messages:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that holds a conversation.
                      text:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that holds plain text.
                    x-kubernetes-validations:
                    - rule: '[has(self.prompt) || has(self.completion), has(self.messages), has(self.text)].exists_one(set,
                        set)'
                      message: 'name the columns of one format: prompt and completion, or messages, or
                        text'
                    - rule: '!has(self.prompt) || !has(self.completion) || self.prompt != self.completion'
                      message: the model would learn to repeat its prompt; to learn one column, name it
                        as text
                      fieldPath: .completion
                    description: Your own column names, which also settle the format.
                  promptTemplate:
                    type: string
                    maxLength: 16384
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                      message: name at least one column, as in {question}, and double any other brace
                    description: Builds the prompt from columns named in braces. The chat template wraps
                      the result.
                  systemPrompt:
                    type: string
                    minLength: 1
                    maxLength: 16384
                    description: A system message for every row that has none.
                  lossOn:
                    enum:
                    - completion
                    - all
                    type: string
                    description: 'Whether the loss counts the answers, or prompts too. Plain text always
                      counts whole. Default: completion.'
                  concatenate:
                    type: boolean
                    description: 'Join plain text into full blocks of maxLength tokens. A block then counts
                      as a row. Default: false.'
                  maxLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'Tokens per row, or per prompt for an encoder-decoder model. A longer
                      answer is cut, and a row whose prompt does not fit is dropped; both are counted.
                      Unset: 2048, or the model''s context if that is shorter.'
                  maxTargetLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'Tokens per answer, for an encoder-decoder model. Unset: maxLength.'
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
                - rule: '!has(self.columns) || !has(self.format) || self.format in [''auto'', (has(self.columns.messages)
                    ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'')]'
                  message: these columns belong to another format; remove columns or format
                  fieldPath: .columns
                - rule: '!(has(self.promptTemplate) && has(self.columns) && has(self.columns.prompt))'
                  message: promptTemplate and columns.prompt both give the prompt; remove one of them
                  fieldPath: .promptTemplate
                - rule: '!(has(self.promptTemplate) && has(self.concatenate) && self.concatenate)'
                  message: concatenate is for plain text, which has no prompt; remove it or promptTemplate
                  fieldPath: .concatenate
                - rule: '!(has(self.promptTemplate)) || (has(self.columns) ? (has(self.columns.messages)
                    ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'') : has(self.format)
                    ? self.format : ''auto'') in [''auto'', ''alpaca'', ''completion'']'
                  message: promptTemplate applies only to the format alpaca or completion; remove it
                  fieldPath: .promptTemplate
                - rule: '!(has(self.systemPrompt)) || (has(self.columns) ? (has(self.columns.messages)
                    ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'') : has(self.format)
                    ? self.format : ''auto'') in [''auto'', ''alpaca'', ''completion'', ''chat'']'
                  message: systemPrompt applies only to the format alpaca or completion or chat; remove
                    it
                  fieldPath: .systemPrompt
                - rule: '!(has(self.concatenate) && self.concatenate) || (has(self.columns) ? (has(self.columns.messages)
                    ? ''chat'' : has(self.columns.text) ? ''text'' : ''completion'') : has(self.format)
                    ? self.format : ''auto'') in [''auto'', ''text'']'
                  message: concatenate applies only to the format text; remove it
                  fieldPath: .concatenate
                description: The rows to learn from.
              training:
                type: object
                properties:
                  fromSweep:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                    - rule: self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$')
                      message: use lower-case letters and digits, with '-' or '.' between them
                    description: A HyperSweep in this namespace. This job waits for it, and takes from
                      its best.config every setting that is not written here.
                  method:
                    enum:
                    - lora
                    - full
                    type: string
                    description: 'Which weights are trained: those of an adapter, or all. Default: lora.'
                  lora:
                    type: object
                    properties:
                      rank:
                        type: integer
                        maximum: 4096
                        minimum: 1
                        description: 'The rank of each adapter. Default: 16.'
                      alpha:
                        type: number
                        exclusiveMinimum: true
                        description: 'Adapters are scaled by alpha / rank. Unset: alphaRatio times rank.'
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
                        description: 'Dropout on the adapters'' input. Default: 0.0.'
                        maximum: 1
                      targetModules:
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 256
                        minItems: 1
                        maxItems: 256
                        description: 'The layers to adapt, such as q_proj. Unset: every linear layer but
                          the output head.'
                      dora:
                        type: boolean
                        description: 'Also learn the magnitude of each adapted weight (DoRA). A step takes
                          longer. Default: false.'
                    x-kubernetes-validations:
                    - rule: '!(has(self.alpha) && has(self.alphaRatio))'
                      message: alpha and alphaRatio cannot both be set; remove one of them
                      fieldPath: .alphaRatio
                    description: The shape of the LoRA adapter.
                  learningRate:
                    type: number
                    maximum: 1
                    exclusiveMinimum: true
                    description: 'The peak learning rate. Unset: 0.0002 for lora, and 0.00002 for full.'
                    minimum: 0
                  scheduler:
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                    description: 'How the learning rate falls after warm-up. Default: linear.'
                  warmupSteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'Steps over which the learning rate rises from zero. Default: 0.'
                  adam:
                    type: object
                    properties:
                      beta1:
                        type: number
                        minimum: 0
                        exclusiveMaximum: true
                        description: 'Decay of the gradient''s running mean. Default: 0.9.'
                        maximum: 1
                      beta2:
                        type: number
                        minimum: 0
                        exclusiveMaximum: true
                        description: 'Decay of the squared gradient''s running mean. Default: 0.999.'
                        maximum: 1
                      epsilon:
                        type: number
                        exclusiveMinimum: true
                        description: 'Added to the denominator. Default: 1e-08.'
                        minimum: 0
                    description: Settings of the AdamW optimizer.
                  weightDecay:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: 'AdamW''s decoupled weight decay. It leaves out biases and norms. Default:
                      0.0.'
                  maxGradNorm:
                    type: number
                    minimum: 0
                    description: 'Clip the gradient to this norm. 0 turns clipping off. Default: 1.0.'
                  batchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Rows per optimizer step, over all workers. Default: 16.'
                  epochs:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Passes over the training rows. With neither epochs nor maxSteps: 1.'
                  maxSteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Optimizer steps to take, in place of epochs.
                  evalEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Steps between evaluations. Unset: once an epoch. The last step is always
                      evaluated.'
                  earlyStopping:
                    type: object
                    properties:
                      patience:
                        type: integer
                        maximum: 2147483647
                        minimum: 1
                        description: 'Stop after this many evaluations in a row that bring no improvement.
                          Default: 3.'
                      minDelta:
                        type: number
                        minimum: 0
                        description: 'By how much the eval loss must fall to count as one. Default: 0.0.'
                    description: 'Stop once the eval loss no longer falls. Unset: take every step.'
                  checkpointEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Steps between checkpoints, besides those by time, at each best eval loss
                      and at the end.
                  checkpointEverySeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Seconds between checkpoints. Default: 600.'
                  keepCheckpoints:
                    type: integer
                    maximum: 1000
                    minimum: 1
                    description: 'How many of the latest checkpoints to keep, besides the one with the
                      best eval loss. Default: 2.'
                  logEverySteps:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: 'Steps between lines of metrics.jsonl. Default: 10.'
                  precision:
                    enum:
                    - auto
                    - fp32
                    - bf16
                    - fp16
                    type: string
                    description: 'The number format of the passes; auto is bf16 on GPUs that have it,
                      else fp32. The weights that are trained are always kept in fp32. Default: auto.'
                  seed:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'Seeds the eval split, the order of rows, the adapter''s first weights
                      and dropout. Default: 42.'
                x-kubernetes-validations:
                - rule: '!(has(self.epochs) && has(self.maxSteps))'
                  message: epochs and maxSteps cannot both be set; remove one of them
                  fieldPath: .maxSteps
                - rule: '!(has(self.lora) && has(self.method) && self.method == ''full'')'
                  message: the method full trains no adapter; remove lora or method
                  fieldPath: .lora
                - rule: '!has(self.warmupSteps) || !has(self.maxSteps) || self.warmupSteps < self.maxSteps'
                  message: warm-up would last the whole run; make warmupSteps smaller than maxSteps
                  fieldPath: .warmupSteps
                description: How to train.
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
                          message: write it as http://host:port or https://host; a password goes into
                            pod.env, as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD
                        description: The MLflow server.
                      experiment:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: 'The experiment that gets the run. It is created if it is missing.
                          Default: tunewright.'
                    required:
                    - trackingUri
                    description: Send the settings, the curves and the model's URI to MLflow. An outage
                      stops nothing.
                description: Where to send the curves, besides metrics.jsonl in the run directory.
            required:
            - model
            - data
            x-kubernetes-validations:
            - rule: '!(has(self.model.quantization) && (has(self.training) && has(self.training.method)
                && self.training.method == ''full''))'
              message: quantized weights cannot be trained; use training.method lora, or remove quantization
              fieldPath: .model.quantization
            - rule: '!has(self.model.quantization) || !has(self.compute) || !has(self.compute.strategy)
                || self.compute.strategy == ''ddp'''
              message: a quantized model cannot be sharded; use ddp, or remove model.quantization
              fieldPath: .compute.strategy
            - rule: '!(has(self.output) && has(self.output.merge) && self.output.merge && (has(self.training)
                && has(self.training.method) && self.training.method == ''full''))'
              message: the method full has no adapter to merge, and exports a whole model; remove merge
              fieldPath: .output.merge
            - rule: has(self.output) == has(oldSelf.output) && (!has(self.output) || self.output == oldSelf.output)
              message: output cannot be changed; for a new run, use a new metadata.name
              fieldPath: .output
            - rule: has(self.model) == has(oldSelf.model) && (!has(self.model) || self.model == oldSelf.model)
              message: model cannot be changed; for a new run, use a new metadata.name
              fieldPath: .model
            - rule: has(self.data) == has(oldSelf.data) && (!has(self.data) || self.data == oldSelf.data)
              message: data cannot be changed; for a new run, use a new metadata.name
              fieldPath: .data
            - rule: has(self.training) == has(oldSelf.training) && (!has(self.training) || self.training
                == oldSelf.training)
              message: training cannot be changed; for a new run, use a new metadata.name
              fieldPath: .training
            - rule: has(self.tracking) == has(oldSelf.tracking) && (!has(self.tracking) || self.tracking
                == oldSelf.tracking)
              message: tracking cannot be changed; for a new run, use a new metadata.name
              fieldPath: .tracking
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
                    description: Steps done; of a sweep, trials; of an inference, rows.
                  total:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: How many there are in all; 0 until that is known.
                  percent:
                    type: integer
                    maximum: 100
                    minimum: 0
                    description: Completed as a share of total.
                  etaSeconds:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: An estimate of the time left.
                required:
                - stage
                description: How far the job has come.
              acceleration:
                type: object
                properties:
                  path:
                    type: string
                    maxLength: 64
                    description: plain; graphs, for CUDA graphs; compiled, for graphs over compiled blocks;
                      continuous, for continuous batching without graphs; or vllm.
                  reason:
                    type: string
                    maxLength: 2000
                    description: Why it is this path, and no faster one.
                required:
                - path
                - reason
                description: What became of compute.acceleration.
              warnings:
                type: array
                items:
                  type: object
                  properties:
                    reason:
                      type: string
                      maxLength: 64
                      pattern: ^[A-Z][a-zA-Z]*$
                      description: What is legal but probably not meant, in one word.
                    message:
                      type: string
                      maxLength: 2000
                      description: What was found, and how to change it.
                  required:
                  - reason
                  - message
                maxItems: 20
                description: What is legal but probably not meant, such as a column that the prompt leaves
                  out.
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
                description: Where the job is in its life.
              reason:
                type: string
                maxLength: 64
                pattern: ^[A-Z][a-zA-Z]*$
                description: Why, in one word.
              message:
                type: string
                maxLength: 2000
                description: Why, in full; after a failure, the cause and the fix.
              attempt:
                type: integer
                maximum: 9007199254740992
                minimum: 0
                description: How many Ray clusters the job has been given.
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
                description: True if the run directory already held the result, so that nothing ran again.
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
                      description: When the condition last turned.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: The phase in the form that kubectl wait, Flux and kstatus read.
              ledger:
                type: object
                properties:
                  pins:
                    type: object
                    properties:
                      outputUri:
                        type: string
                        maxLength: 2048
                        description: The folder of the run directory.
                      cpuImage:
                        type: string
                        description: The chart's image for jobs without GPUs.
                      cudaImage:
                        type: string
                        description: The chart's image for jobs with GPUs.
                      upstream:
                        type: object
                        properties:
                          modelUri:
                            type: string
                            maxLength: 2048
                            description: The model of the job that model.from names.
                          baseModelUri:
                            type: string
                            maxLength: 2048
                            description: The folder that this model needs, if it is an adapter.
                          training:
                            type: object
                            description: The best.config of the sweep that training.fromSweep names.
                            x-kubernetes-preserve-unknown-fields: true
                        description: The results of the jobs that this one names.
                    required:
                    - outputUri
                    - cpuImage
                    - cudaImage
                    description: Defaults as they were when the run began, so that a chart upgrade does
                      not move it.
                  attemptState:
                    enum:
                    - Closed
                    - Recorded
                    - Launched
                    type: string
                    description: An attempt is Recorded before its RayJob is made, and Closed before that
                      is deleted.
                  sequence:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: The number of the last report taken from this attempt.
                  crashes:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Crashes since the last new checkpoint.
                  notBefore:
                    type: string
                    format: date-time
                    description: When the next attempt may begin.
                  activeSeconds:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Time used up to activeSince.
                  activeSince:
                    type: string
                    format: date-time
                    description: When the clock of the deadlines last started; unset while it stands.
                  retryToken:
                    type: string
                    description: The last runPolicy.retryToken seen.
                description: The operator's notes on attempts and deadlines. They are removed on success.
              checkpointUri:
                type: string
                maxLength: 2048
                description: The latest complete checkpoint.
              data:
                type: object
                properties:
                  trainRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows trained on.
                  evalRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows scored on.
                  testRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows of the test, if there is one.
                  droppedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows left out. data/issues.jsonl in the run directory gives each one's
                      line and reason.
                  truncatedRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows that were cut at maxLength or maxTargetLength.
                  unspellableRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with characters that the tokenizer turns into its unknown token,
                      if there are any.
                  incompleteRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with a message that the chat template leaves out or changes, if
                      there are any.
                  overlappingRows:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Eval and test rows that are also trained on, if there are any. They flatter
                      the loss. Under concatenate it counts documents, not blocks.
                  supervisedTokens:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Tokens that the loss counts in one pass over the training rows.
                required:
                - trainRows
                - evalRows
                - droppedRows
                - truncatedRows
                - supervisedTokens
                description: What became of the rows.
              metrics:
                type: object
                properties:
                  trainLoss:
                    type: number
                    minimum: 0
                    description: The loss of the latest step.
                  evalLoss:
                    type: number
                    minimum: 0
                    description: 'The best loss so far on the eval rows: the sum over supervised tokens
                      by their count.'
                  baseEvalLoss:
                    type: number
                    minimum: 0
                    description: The same loss before training.
                  testLoss:
                    type: number
                    minimum: 0
                    description: The loss of the exported weights on the test rows.
                  perplexity:
                    type: number
                    minimum: 0
                    description: e to the power of evalLoss.
                  tokensPerSecond:
                    type: number
                    minimum: 0
                    description: Training speed over all workers, without padding.
                description: Losses and speed.
              modelUri:
                type: string
                maxLength: 2048
                description: 'The verified export: a PEFT or transformers folder with the weights that
                  scored evalLoss.'
              baseModelUri:
                type: string
                maxLength: 2048
                description: The model that the adapter belongs on, if that is a folder and not on the
                  Hub.
              mergedModelUri:
                type: string
                maxLength: 2048
                description: 'With output.merge: the adapter merged into its base, as a verified transformers
                  folder.'
              stoppedEarly:
                type: boolean
                description: Whether training.earlyStopping ended the run.
              mlflow:
                type: object
                properties:
                  runId:
                    type: string
                    maxLength: 2000
                    description: The run in MLflow.
                  problem:
                    type: string
                    maxLength: 2000
                    description: Why MLflow is behind, if it is.
                description: What became of tracking.mlflow.
            description: Progress and results.
            default:
              observedGeneration: -1
