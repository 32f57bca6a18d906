"""The loop for `custom_generate`, which adds processors and criteria to a step callback."""
