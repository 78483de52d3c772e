"""The dock widgets. They gather inputs and show results; the work is in `situlab.pipeline`."""
