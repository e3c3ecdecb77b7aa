"""The simple classifiers that textkiln is compared with.

They weight their classes, and use the penalty that suits unit-length embeddings. Their defaults
score several points lower.
"""

from functools import partial

import numpy as np
from harness import E5, ENGLISH, MULTILINGUAL, remembered
from scipy.special import softmax
from sets import columns, measure, split
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

HEAD = {"C": 100, "max_iter": 1000, "class_weight": "balanced"}
ENCODERS = {"MiniLM": ENGLISH, "e5": E5, "multilingual": MULTILINGUAL}
MEASURES = {
    "accuracy": accuracy_score,
    "macro_f1": partial(f1_score, average="macro"),
    "micro_f1": partial(f1_score, average="micro"),
}


class TfidfSvm:
    def __init__(self, one_against_rest=False):
        features = make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True),
        )
        svm = LinearSVC(class_weight="balanced", random_state=0)
        self.pipeline = make_pipeline(
            features, OneVsRestClassifier(svm) if one_against_rest else svm
        )

    def fit(self, texts, labels):
        self.classes_ = self.pipeline.fit(texts, labels).classes_
        return self

    def predict(self, texts):
        return self.pipeline.predict(texts)

    def predict_proba(self, texts):
        return softmax(self.pipeline.decision_function(texts), axis=1)


class EncoderAndHead:
    """Logistic regression on a sentence-transformers model, from the Hub or a folder."""

    def __init__(self, source, prompt="", one_against_rest=False):
        from sentence_transformers import SentenceTransformer

        self.body, self.prompt = SentenceTransformer(str(source)), prompt
        head = LogisticRegression(**HEAD)
        self.head = OneVsRestClassifier(head) if one_against_rest else head

    def _embed(self, texts):
        return self.body.encode([self.prompt + text for text in texts], normalize_embeddings=True)

    def _scaled(self, vectors):
        # e5's vectors lie close together, so one penalty suits all only at a common spread.
        return (vectors - self.centre) / self.spread

    def fit(self, texts, labels):
        vectors = self._embed(texts)
        self.centre, self.spread = vectors.mean(axis=0), np.sqrt(vectors.var(axis=0).sum())
        self.classes_ = self.head.fit(self._scaled(vectors), labels).classes_
        return self

    def predict(self, texts):
        return self.head.predict(self._scaled(self._embed(texts)))

    def predict_proba(self, texts):
        return self.head.predict_proba(self._scaled(self._embed(texts)))


def prompt(source):
    return "query: " * (source == E5)


@remembered
def baseline(name, system):
    """The score of "tfidf", or of one of ENCODERS left frozen."""
    (texts, labels), (asked, right) = map(columns, split(name))
    several = MultiLabelBinarizer().fit(labels + right) if name == "nlupp" else None
    if system == "tfidf":
        model = TfidfSvm(bool(several))
    else:
        model = EncoderAndHead(ENCODERS[system], prompt(ENCODERS[system]), bool(several))
    guesses = model.fit(texts, several.transform(labels) if several else labels).predict(asked)
    return MEASURES[measure(name)](several.transform(right) if several else right, guesses)


def short_name(encoder):
    """Of what textkiln chose, which may be two encoders."""
    names = {source: name for name, source in ENCODERS.items()}
    names["cross-encoder/nli-deberta-v3-xsmall"] = "entailment"
    return " + ".join(names.get(own, own.partition("/")[2]) for own in encoder.split(" + "))
