"""The mixture of cells and background behind `assign`. `docs/model.md` explains it."""
