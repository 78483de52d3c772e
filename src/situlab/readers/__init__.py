"""Input formats. A reader describes a section's files without loading them."""
