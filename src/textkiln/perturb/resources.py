"""Where the perturbations that change words get their knowledge."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    """For inflections, function words and synonyms.

    Parameters
    ----------
    annotator
        The spaCy pipeline, Stanza package or folder that tags the texts. By default spaCy's small
        pipeline for their language, if it is installed.
    synonyms
        A text file with one comma-separated group of synonyms a line, or WordNet's folder. By
        default WordNet, if it is installed.
    """

    annotator: str | None = None
    synonyms: str | None = None
