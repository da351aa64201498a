"""BatchInference: from a user's rows to a folder of answers. `job` is the way in.

The driver reads the input once (`staging`) and hands out ranges of rows (`launch`). A worker makes
prompts of them (`prompting`), has one of the `engines` answer, and writes one of the `parts`.
"""
