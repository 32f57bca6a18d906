"""Many requests at once: continuous batching, and streams of inputs."""
