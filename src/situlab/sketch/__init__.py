"""Choosing a few cells that stand for all, and judging the choice."""
