"""Tiles, margins, ownership, scheduling, resuming and cancelling, for every method."""
