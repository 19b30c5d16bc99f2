"""Stored pickles name `RareEvent` by this module."""

from ..rare_events import RareEvent as RareEvent
