"""The torch engine: it runs the model in this process, on a CPU or on CUDA."""
