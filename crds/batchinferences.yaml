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
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Has a language model answer every row of a data set, and stores the answers.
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
                  format:
                    enum:
                    - parquet
                    - jsonl
                    - csv
                    type: string
                    description: 'The type of the files in status.outputUri. Default: parquet.'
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
                  adapter:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 200
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*)$')
                          message: write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri in
                            place of name
                        description: An adapter on the Hugging Face Hub.
                      revision:
                        type: string
                        minLength: 1
                        maxLength: 200
                        description: 'The Hub branch, tag or commit. The run keeps the commit that it
                          first finds. Unset: main.'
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
                        description: A folder written by peft's save_pretrained, in place of name.
                    x-kubernetes-validations:
                    - rule: has(self.name) || has(self.uri)
                      message: set name (an adapter on the Hub) or uri (a folder)
                    - rule: '!(has(self.name) && has(self.uri))'
                      message: name and uri cannot both be set; remove one of them
                      fieldPath: .uri
                    - rule: '!(has(self.uri) && has(self.revision))'
                      message: uri and revision cannot both be set; remove one of them
                      fieldPath: .revision
                    description: A LoRA adapter to put on that model, whatever base the adapter itself
                      names.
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
                - rule: '!(has(self.from) && has(self.adapter))'
                  message: from brings the job's own adapter; remove adapter, or name a model
                  fieldPath: .adapter
                description: The model that answers. Each GPU, or each worker without one, holds a whole
                  copy.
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
                    description: The rows to answer.
                  columns:
                    type: object
                    properties:
                      prompt:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that the model is given.
                      messages:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that holds a conversation. An answer at its end is not
                          shown to the model.
                      text:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column that holds plain text, which the model continues with
                          no chat template.
                      reference:
                        type: string
                        minLength: 1
                        maxLength: 256
                        description: The column of right answers, to score the predictions by. The model
                          never sees it. If it is the conversation's column, the answer at its end counts.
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
                    description: 'Your own column names. Unset: those that the model was trained on, or
                      else the usual ones.'
                  promptTemplate:
                    type: string
                    maxLength: 16384
                    x-kubernetes-validations:
                    - rule: self.matches(r'^(([^{}]|[{][{]|[}][}])*([{][^{}]+[}]([^{}]|[{][{]|[}][}])*)+)$')
                      message: name at least one column, as in {question}, and double any other brace
                    description: 'Builds the prompt from columns named in braces. The chat template wraps
                      the result. Unset: the one that the model was trained with, if any.'
                  systemPrompt:
                    type: string
                    minLength: 1
                    maxLength: 16384
                    description: 'A system message for every row that has none. Unset: the one that the
                      model was trained with, if any.'
                  maxLength:
                    type: integer
                    maximum: 16777216
                    minimum: 2
                    description: 'The most tokens of a prompt. A longer one is a row error, and is never
                      cut. Unset: what the model''s context holds, or 2048 if the model states none.'
                required:
                - input
                x-kubernetes-validations:
                - rule: '!(has(self.promptTemplate) && (has(self.columns) && (has(self.columns.prompt)
                    || has(self.columns.messages) || has(self.columns.text))))'
                  message: promptTemplate and a column both give the prompt; remove one of them
                  fieldPath: .promptTemplate
                - rule: '!(has(self.systemPrompt) && (has(self.columns) && (has(self.columns.text))))'
                  message: plain text has no system message; remove systemPrompt, or name the column as
                    prompt
                  fieldPath: .systemPrompt
                description: The rows to answer.
              generation:
                type: object
                properties:
                  engine:
                    enum:
                    - transformers
                    - vllm
                    type: string
                    description: 'What runs the model. vllm needs GPUs and a causal model, and has an
                      image of its own. Default: transformers.'
                  precision:
                    enum:
                    - auto
                    - fp32
                    - bf16
                    - fp16
                    type: string
                    description: 'The number format of the weights; auto is bf16 on GPUs that have it,
                      else fp32. Default: auto.'
                  maxNewTokens:
                    type: integer
                    maximum: 1048576
                    minimum: 1
                    description: 'The most tokens of an answer. It also ends where the model''s context
                      does. Default: 256.'
                  temperature:
                    type: number
                    maximum: 100
                    minimum: 0
                    description: '0 always takes the likeliest token. Above 0, tokens are sampled. Default:
                      0.0.'
                  topP:
                    type: number
                    maximum: 1
                    exclusiveMinimum: true
                    description: Sample among the likeliest tokens that together have this probability.
                    minimum: 0
                  topK:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: Sample among this many of the likeliest tokens.
                  seed:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: 'With a row''s index, this settles what is sampled for that row. Default:
                      42.'
                  stop:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 256
                    maxItems: 16
                    description: An answer ends before the first of these strings.
                  maxFailedRows:
                    x-kubernetes-int-or-string: true
                    maxLength: 16
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 0 : self.matches(r''^(100|[0-9]{1,2}([.][0-9]{1,6})?)%$'')'
                      message: write a number of rows, such as 10, or a share, such as 0.5%
                    description: 'How many rows may get an error in place of an answer: a count, or a
                      share such as 5%. More fails the job. Default: 1%.'
                x-kubernetes-validations:
                - rule: '!has(self.topP) || (has(self.temperature) && self.temperature > 0.0)'
                  message: topP applies only to sampling; set temperature above 0, or remove topP
                  fieldPath: .topP
                - rule: '!has(self.topK) || (has(self.temperature) && self.temperature > 0.0)'
                  message: topK applies only to sampling; set temperature above 0, or remove topK
                  fieldPath: .topK
                description: How answers are written.
            required:
            - model
            - data
            x-kubernetes-validations:
            - rule: '!(has(self.generation) && has(self.generation.engine) && self.generation.engine ==
                ''vllm'') || (has(self.compute) && has(self.compute.gpusPerWorker) && self.compute.gpusPerWorker
                > 0)'
              message: vllm needs a GPU; set compute.gpusPerWorker, or use the engine transformers
              fieldPath: .generation.engine
            - rule: '!has(self.compute) || !has(self.compute.strategy) || self.compute.strategy == ''ddp'''
              message: strategy applies only to training; remove it
              fieldPath: .compute.strategy
            - rule: '!has(self.compute) || !has(self.compute.activationCheckpointing) || self.compute.activationCheckpointing
                == false'
              message: activationCheckpointing applies only to training; remove it
              fieldPath: .compute.activationCheckpointing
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
              rows:
                type: object
                properties:
                  total:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows of the input.
                  succeeded:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows that are stored with an answer.
                  failed:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows that are stored with an error.
                  cutShort:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Answers that reached maxNewTokens or the end of the context, if there
                      are any.
                  unspellable:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Prompts with characters that the tokenizer turns into its unknown token,
                      if there are any.
                  scored:
                    type: integer
                    maximum: 9007199254740992
                    minimum: 0
                    description: Rows with a reference. One that failed scores 0.
                required:
                - total
                description: What has become of the rows.
              metrics:
                type: object
                properties:
                  exactMatch:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: The share of scored rows whose prediction is the reference, but for white
                      space around.
                  rougeL:
                    type: number
                    maximum: 1
                    minimum: 0
                    description: The mean ROUGE-L F-measure of the scored rows.
                  rowsPerSecond:
                    type: number
                    minimum: 0
                    description: The speed of this attempt over all workers, once the model is loaded.
                description: Scores and speed.
              outputUri:
                type: string
                maxLength: 2048
                description: 'Once every row is stored: the folder with the input''s columns, and row_index,
                  prediction, finish_reason and error.'
            description: Progress and results.
            default:
              observedGeneration: -1
