import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.kernel_ridge import KernelRidge
from support import tiny

from textkiln.heads import landmarks
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.heads.landmarks import solve_with_landmarks
from textkiln.heads.ridge import Problem, solve_exactly
from textkiln.heads.terms.ngrams import Ngrams
from textkiln.heads.terms.waves import Waves
from textkiln.heads.without_rows import centres
from textkiln.tasks.links import Sigmoid, Softmax


@pytest.fixture(scope="module")
def problem():
    texts, labels = tiny.tickets()
    targets = np.eye(7, dtype=np.float32)[np.unique(labels, return_inverse=True)[1]]
    points = np.random.default_rng(0).normal(size=(len(texts), 20)).astype(np.float32)
    points[:, :7] += 2 * targets
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return Problem(points, Ngrams.fit(texts, 10**6, 1000)(texts), targets, 2.0, 0.1)


def fitted(solution, problem):
    return (
        solution.basis(problem.embeddings) @ solution.weights
        + problem.ngrams @ solution.ngram_weights
    )


def test_the_exact_solver_equals_scikit_learn_and_real_leave_one_out(problem):
    points, ngrams = problem.embeddings, problem.ngrams.toarray()
    kernel = np.exp(2 * (points @ points.T - 1)) + ngrams @ ngrams.T
    ridge = KernelRidge(alpha=0.1, kernel="precomputed")
    solution = solve_exactly(problem, np.array([5]))
    expected = ridge.fit(kernel, problem.targets).predict(kernel)
    np.testing.assert_allclose(fitted(solution, problem), expected, atol=1e-4)
    rest = np.arange(len(points)) != 5
    left_out = ridge.fit(kernel[rest][:, rest], problem.targets[rest]).predict(kernel[5:6, rest])
    np.testing.assert_allclose(solution.unseen_scores, left_out, atol=1e-4)


@pytest.mark.parametrize("common", [1024, 50])
def test_the_iterative_solver_approaches_the_exact_one(problem, common, monkeypatch):
    monkeypatch.setattr(landmarks, "_COMMON_NGRAMS", common)
    monkeypatch.setattr(landmarks, "_BLOCK", 64)
    # So few rows are fitted almost exactly, which takes more steps than many rows do.
    monkeypatch.setattr(landmarks, "_STEPS", 40)
    monkeypatch.setattr(landmarks, "_FURTHER_STEPS", 40)
    exact = solve_exactly(problem, np.array([5]))
    near = solve_with_landmarks(problem, np.array([5]), problem.embeddings)
    np.testing.assert_allclose(fitted(near, problem), fitted(exact, problem), atol=0.02)
    np.testing.assert_allclose(near.unseen_scores, exact.unseen_scores, atol=0.06)


def test_ngrams_of_a_text_do_not_depend_on_its_neighbours():
    ngrams = Ngrams.fit(["ab", "长文本"], 100, 1000)
    assert len(ngrams.buckets) == (3 + 3 + 2 + 1) + (3 + 4 + 3 + 2)
    together = ngrams(["AB", "", "长文本"]).toarray()
    np.testing.assert_array_equal(together[[0, 2]], ngrams(["ab", "长文本"]).toarray())
    np.testing.assert_allclose(np.linalg.norm(together, axis=1)[[0, 2]], 1, rtol=1e-6)


def test_calibration_recovers_the_true_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4000, 5))
    classes = np.array([rng.choice(5, p=row) for row in softmax(scores / 0.4, axis=1)])
    assert Softmax().fitted(scores, np.eye(5)[classes])[0].temperature == pytest.approx(
        0.4, rel=0.05
    )


def test_a_few_right_rows_do_not_prove_certainty():
    scores = np.eye(2)[[0, 1, 0, 1]]
    link, _ = Softmax().fitted(scores, scores)
    assert 0.6 < link(scores)[0, 0] < 0.95


def test_duplicates_are_left_out_together(problem):
    asked, rest = np.array([5, 9, 20]), ~np.isin(np.arange(len(problem.targets)), [5, 20])
    found = solve_exactly(problem, asked, groups=np.array([0, 1, 0])).unseen_scores
    without = Problem(
        problem.embeddings[rest], problem.ngrams[rest], problem.targets[rest], 2.0, 0.1
    )
    expected = fitted(solve_exactly(without, asked[:0]), problem)
    np.testing.assert_allclose(found[[0, 2]], expected[[5, 20]], atol=1e-4)


def test_the_sigmoid_recovers_its_temperature_and_centre():
    rng = np.random.default_rng(0)
    scores = rng.random((2000, 6))
    present = rng.random(scores.shape) < expit((scores - 0.7) / 0.1)
    link, _ = Sigmoid().fitted(scores, present)
    assert (link.temperature, link.centre) == pytest.approx((0.1, 0.7), rel=0.05)


def test_names_alone_can_tell_classes_apart():
    names = Examples(["x"] * 2, np.eye(2, 3, dtype=np.float32), np.eye(2, dtype=bool))
    points = np.array([[0.1, 0, 1], [0, 0.1, 1]], np.float32)
    rows = Examples(["x"] * 2, points, np.eye(2, dtype=bool))
    plain, named = (
        Solver(Softmax(), 1000)(rows, Settings(name_share=s), names)[0] for s in (0, 0.3)
    )
    # Opposite to the first name, and near no row: only the linear term reaches so far.
    far = [head.scores(["x"], -np.eye(1, 3, dtype=np.float32))[0] for head in (plain, named)]
    assert far[1][1] - far[1][0] > 10 * abs(far[0][1] - far[0][0])


@pytest.mark.parametrize(
    ("limit", "kind"),
    [(None, "waves"), ("without_rows._ROWS_FOR_WAVES", "centres"), ("fit.EXACT_ROWS", "centres")],
)
def test_a_head_to_store_scores_as_the_exact_one_and_holds_no_row(limit, kind, monkeypatch):
    points = np.random.default_rng(0).normal(size=(800, 128)) * np.geomspace(1, 1e-12, 128)
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    # Each row comes three times, which must not make it a centre.
    rows = Examples(
        list(map(str, range(600))), points[:600], np.eye(3)[points[:600, :3].argmax(axis=1)]
    )
    rows = rows[np.tile(np.arange(600), 3)]
    exact = Solver(Softmax(), 1000)(rows, Settings(ngram_share=0.01, penalty=1))[0]
    if limit:
        monkeypatch.setattr(f"textkiln.heads.{limit}", 100)
    head = Solver(Softmax(), 1000)(rows, Settings(ngram_share=0.01, penalty=1), to_store=True)[0]
    wanted, found = (h.scores([""] * 200, points[600:]) for h in (exact, head))
    basis = head.terms[0].features
    assert (basis.kind, (found - wanted).std() < 0.15 * wanted.std()) == (kind, True)
    stored = basis.vectors / np.linalg.norm(basis.vectors, axis=1, keepdims=True)
    assert (stored @ points[:600].T).max() < 0.995


@pytest.mark.parametrize("count", [0, 5, 1500])
def test_waves_are_weighted_as_their_features_would_be(count):
    draw = np.random.default_rng(0).normal
    waves, points = Waves(draw(size=(count, 4)), 1.7), draw(size=(3, 4))
    weights = draw(size=(2 * count + 4, 2))
    np.testing.assert_allclose(waves.weighted(points, weights), waves(points) @ weights)


def test_no_row_is_in_two_centres():
    found = centres(np.eye(20, dtype=np.float32), np.arange(20), 3)[:6] > 0
    assert (found.sum(axis=1).tolist(), found.sum(axis=0).max()) == ([3] * 6, 1)
