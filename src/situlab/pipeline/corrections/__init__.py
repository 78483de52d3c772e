"""Correcting cells by hand: finding doubtful ones, editing them, and keeping the outcome."""
