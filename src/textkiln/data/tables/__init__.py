"""Reading and writing tables. Start at `reader`, or at `labelled` for texts with labels."""
