"""Services as KServe `InferenceService`s: vLLM on the artifact in S3, with our predictor in front."""
