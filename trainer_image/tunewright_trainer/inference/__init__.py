"""BatchInference: from a user's rows to a folder of predictions.

The driver reads the input once (`staging`) and hands out ranges of rows (`launch`). On a worker, a
`predictor` builds requests (`prompting`), has one of the `engines` answer, and writes the `output`.
"""
