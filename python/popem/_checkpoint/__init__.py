"""Checkpoints: what a file holds, when it is written, and how older files open."""
