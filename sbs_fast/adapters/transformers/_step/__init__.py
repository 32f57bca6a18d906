"""The step callback for a transformers model, with its cache."""
