"""What a sampler learns during warm-up: where to start, what to propose, and when it is ready."""
