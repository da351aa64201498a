# receipts.yaml for a laptop: tunewright run -f examples/recipes/receipts.cpu.yaml
# First draw its receipts: python examples/recipes/make_receipts.py
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: receipts
spec:
  model:
    name: HuggingFaceTB/SmolVLM-256M-Instruct
  data:
    train: {uri: data/receipts/rows.csv}
    columns: {prompt: Question, completion: Answer, images: Scan}
    images: {maxPixels: 262144} # one tile of 512 by 512, which is 64 tokens
    evalRows: 4
    testRows: 32
  training:
    learningRate: 5.0e-4
    batchSize: 4
    epochs: 2
  evaluation:
    metrics: [jsonFields]
    generation:
      maxNewTokens: 64
      jsonSchema: # also for the baseline, which would otherwise choose fields of its own
        type: object
        properties:
          shop: {type: string, maxLength: 20}
          date: {type: string, format: date}
          total: {type: string, pattern: '^[0-9]{1,5}\.[0-9]{2}$'}
        required: [shop, date, total]
        additionalProperties: false
    require:
      - {metric: jsonFields, atLeast: 0.9, beatsBaseline: true}
