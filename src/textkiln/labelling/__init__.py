"""Choose what to label, and find what was labelled wrongly. Start at `learner` and `check`."""
