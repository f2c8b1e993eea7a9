"""Stands in for the `memcreep` package in a watched program that does not have it installed."""

from _memcreep import native


def mark(label: str = "") -> None:
    """Marks the start of one iteration of the training loop."""
    native.mark(str(label).replace("\0", " ").encode(errors="replace"))
