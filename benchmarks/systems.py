"""The classifiers that the accuracy and robustness benchmarks compare.

Each has `classes_` and `predict_proba`. The peers weight their classes, and use the penalty that
suits unit-length embeddings; their defaults score several points lower.
"""

import json

import joblib
from common import WORK, columns, in_own_process, peak_megabytes
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

SETFIT_STEPS = 100
HEAD = {"C": 100, "max_iter": 1000, "class_weight": "balanced"}
OURS = {
    "standard": {},
    "fast": {"preset": "fast"},
    "thorough": {"preset": "thorough"},
    "unlabelled": {},
    "no-pk": {"sampler": "random"},
    "no-fgm": {"adversary": "none"},
}
PEERS = ("tfidf-svm", "frozen-logistic", "setfit")
SEEDLESS = ("tfidf-svm", "frozen-logistic")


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

    def predict_proba(self, texts):
        return softmax(self.pipeline.decision_function(texts), axis=1)


class EncoderAndHead:
    def __init__(self, source, head):
        from sentence_transformers import SentenceTransformer

        self.body, self.head = SentenceTransformer(str(source)), head

    def embed(self, texts):
        return self.body.encode(list(texts), normalize_embeddings=True)

    @property
    def classes_(self):
        return self.head.classes_

    def predict_proba(self, texts):
        return self.head.predict_proba(self.embed(texts))


def trained(system, dataset, pairs, encoder, seed, reuse, pool=()):
    """Train in a process of its own, and return the model and that process's peak memory."""
    folder = WORK / f"{dataset}-{system}-{seed}"
    record = folder / "record.json"
    if not (reuse and record.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        peak = in_own_process(_train, system, pairs, encoder, seed, folder, pool)
        record.write_text(json.dumps(peak))
    return _load(system, encoder, folder), json.loads(record.read_text())


def _train(system, pairs, encoder, seed, folder, pool):
    texts, labels = columns(pairs)
    if system in OURS:
        from textkiln import TextClassifier

        classifier = TextClassifier(seed=seed, **OURS[system])
        classifier.fit(texts, labels, unlabelled=pool).save(folder / "model")
    elif system == "tfidf-svm":
        joblib.dump(TfidfSvm().fit(texts, labels), folder / "peer.joblib")
    elif system == "frozen-logistic":
        frozen = EncoderAndHead(encoder, LogisticRegression(**HEAD))
        joblib.dump(frozen.head.fit(frozen.embed(texts), labels), folder / "peer.joblib")
    else:
        _train_setfit(texts, labels, encoder, seed, folder)
    return peak_megabytes()


def _train_setfit(texts, labels, encoder, seed, folder):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder, head_params=HEAD, normalize_embeddings=True)
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=SETFIT_STEPS,
        num_iterations=2,
        seed=seed,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    rows = Dataset.from_dict({"text": texts, "label": labels})
    Trainer(model=model, args=arguments, train_dataset=rows).train()
    model.model_body.save(str(folder / "body"))
    joblib.dump(model.model_head, folder / "peer.joblib")


def _load(system, encoder, folder):
    if system in OURS:
        from textkiln import TextClassifier

        return TextClassifier.load(folder / "model")
    peer = joblib.load(folder / "peer.joblib")
    if system == "tfidf-svm":
        return peer
    return EncoderAndHead(folder / "body" if system == "setfit" else encoder, peer)
