"""Corpus annotation. Start at `annotator` for texts, or at `corpus` for files and workers."""
