"""A small, fast student of a trained model. Start at `distill`; `student` is what is trained."""
