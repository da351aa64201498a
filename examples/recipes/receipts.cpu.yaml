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
    generation: {maxNewTokens: 48}
    require:
      - {metric: jsonFields, atLeast: 0.85, beatsBaseline: true}
