"""Safetensors files, read and written in parts so that memory does not depend on the model."""
