# A vision-language model learns to read scanned receipts into JSON. The job succeeds only if it gets
# most fields of held-out receipts right, and more of them than before.
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: receipts
spec:
  model:
    name: Qwen/Qwen3-VL-4B-Instruct
  data:
    train: {uri: "s3://datasets/receipts/rows.csv"}
    columns: {prompt: Question, completion: Answer, images: Scan} # Scan: a path below that folder
    images: {maxPixels: 589824} # up to 576 tokens for each image
    evalRows: 100
    testRows: 300
  training:
    epochs: 2
  evaluation:
    metrics: [jsonFields]
    generation:
      maxNewTokens: 96
      jsonSchema: # also for the baseline, which would otherwise choose fields of its own
        type: object
        properties:
          shop: {type: string, maxLength: 60}
          date: {type: string, format: date}
          total: {type: string, pattern: '^[0-9]{1,5}\.[0-9]{2}$'}
        required: [shop, date, total]
        additionalProperties: false
    require:
      - {metric: jsonFields, atLeast: 0.9, beatsBaseline: true}
  compute:
    gpusPerWorker: 1
    gpuType: NVIDIA-L40S
  output:
    uri: s3://models/runs
