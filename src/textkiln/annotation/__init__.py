"""Corpus annotation. Start at `annotator` for texts, or at `runner` for files and workers."""
