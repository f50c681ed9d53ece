"""The quantizer: checks a repository, downloads it, and writes it in the compressed-tensors layout."""
