"""Stored pickles name `Optimizer` by this module."""

from .optimize import Optimizer as Optimizer
