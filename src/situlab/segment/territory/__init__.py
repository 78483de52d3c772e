"""The territory of each cell, as a network sees it in stains and transcripts. `docs/model.md` explains it."""
