"""`TextClassifier` among scikit-learn's tools, and with data frames."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import tiny

from textkiln import TextClassifier, TextkilnError

TEXTS, LABELS = (own[::3] for own in tiny.tickets())
COLUMNS = {"subject": [text[:12] for text in TEXTS], "body": [text[12:] for text in TEXTS]}
FRAME = pd.DataFrame(COLUMNS)
# The others fit on numbers.
CHECKS = """check_estimator_cloneable check_estimator_repr check_estimator_tags_renamed
    check_valid_tag_types check_no_attributes_set_in_init check_parameters_default_constructible
    check_get_params_invariance check_set_params check_mixin_order check_estimators_unfitted
    check_do_not_raise_errors_in_init_or_set_params check_transformers_unfitted""".split()


@pytest.fixture
def new(encoder):
    return lambda **settings: TextClassifier("fast", model=str(encoder), **settings)


@pytest.fixture(scope="module")
def fitted(encoder):
    return TextClassifier("fast", model=str(encoder)).fit(X=FRAME, y=LABELS)


@pytest.mark.parametrize("check", CHECKS)
def test_the_estimator_checks_that_apply_to_text(check, new):
    getattr(estimator_checks, check)("TextClassifier", new())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_a_frames_columns_are_found_by_name(frame, fitted):
    expected = fitted.predict_proba(list(zip(*COLUMNS.values(), strict=True)))
    shuffled = frame({"id": range(len(TEXTS)), **dict(reversed(COLUMNS.items()))})
    np.testing.assert_array_equal(fitted.predict_proba(X=shuffled), expected)
    with pytest.raises(TextkilnError, match=r"reads the columns \['subject', 'body'\]"):
        fitted.predict(frame({"body": TEXTS, "id": TEXTS}))


def test_polars_gives_the_same_model_and_an_empty_cell_is_an_empty_text(new, fitted):
    own = new().fit(pl.DataFrame(COLUMNS), pl.DataFrame({"label": LABELS}))
    np.testing.assert_array_equal(own.predict_proba(FRAME), fitted.predict_proba(FRAME))
    single = new().fit(FRAME[["body"]], pl.Series(LABELS))
    assert single.predict(pd.DataFrame({"body": [np.nan]})).tolist() == [None]


def test_the_columns_names_outlive_saving(cli, fitted, tmp_path):
    fitted.save(tmp_path / "model")
    for copy in (TextClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert (copy.feature_names_in_.tolist(), copy.n_features_in_) == (["subject", "body"], 2)
    FRAME.assign(label=LABELS).to_csv(tmp_path / "rows.csv", index=False)
    assert "'subject'" in cli("evaluate", tmp_path / "model", tmp_path / "rows.csv").err


def test_random_state_is_the_seed(encoder):
    def chances(**settings):
        own = TextClassifier(model=encoder, epochs=1, **settings).fit(TEXTS[:15], LABELS[:15])
        return own.predict_proba(TEXTS)

    np.testing.assert_array_equal(seeded := chances(random_state=3), chances(seed=3))
    assert (seeded != chances(random_state=np.random.RandomState(0))).any()


def test_it_is_a_step_in_a_column_transformer(new):
    table = FRAME.assign(length=list(map(len, TEXTS)))
    steps = [("text", new(), ["subject", "body"]), ("length", "passthrough", ["length"])]
    columns = ColumnTransformer(steps).set_output(transform="pandas")
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=2000)).fit(table, LABELS)
    features, own = columns.transform(table), columns.named_transformers_["text"]
    assert list(features)[-2:] == ["text__textclassifier31", "length__length"]
    np.testing.assert_array_equal(features.iloc[:, :-1], own.embed(FRAME))
    assert set(pipeline.predict(table)) <= set(LABELS)


def test_it_is_cross_validated_and_reported_on(new):
    pipeline = make_pipeline(ColumnTransformer([("text", "passthrough", ["body"])]), new())
    guesses = cross_val_predict(pipeline, FRAME.assign(body=TEXTS), LABELS, cv=2)
    assert classification_report(LABELS, guesses, output_dict=True)["accuracy"] > 0.3
    chances = cross_val_predict(new(), FRAME, LABELS, cv=2, method="predict_proba")
    assert chances.shape == (len(TEXTS), len(set(LABELS)))


def test_groups_are_routed_to_it(new):
    groups = np.arange(len(TEXTS)) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        own = new().set_fit_request(groups=True)
        with pytest.raises(ValueError, match="All rows are in one group"):
            cross_validate(own, FRAME, LABELS, cv=GroupKFold(2), params={"groups": groups})
