import itertools
import json
import warnings

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score
from sklearn.pipeline import make_pipeline

import tessr_codegen
from tessr_codegen import Nsga3Selector
from tessr_codegen.learn.feature_selection.greedy import rank_features
from tessr_codegen.learn.feature_selection.information import compute_information, discretise_column
from tessr_codegen.learn.feature_selection.mutation import cluster_features, mutate_genes
from tessr_codegen.learn.feature_selection.pareto_front import find_front
from tessr_codegen.learn.feature_selection.subset_scorer import SubsetScorer
from tests.support.methods import compute_c_results, create_frame, fit_and_verify, get_error_message


def create_coded_features(feature_count=6, row_count=400):
    """Return codes and labels. Feature 0 is informative alone; 1 and 2 only jointly."""
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(feature_count, row_count))
    codes[3] = np.where(rng.random(row_count) < 0.8, codes[0], 2)
    return codes, 2 * codes[0] + (codes[1] ^ codes[2])


def compute_conditional_information(first, second, condition):
    """Return I(first; second | condition), computed with scikit-learn."""
    parts = [condition == value for value in np.unique(condition)]
    return sum(part.mean() * mutual_info_score(first[part], second[part]) for part in parts)


def compute_joint_entropy(*columns):
    return entropy(np.unique(np.array(columns), axis=1, return_counts=True)[1])


def test_the_three_objectives_match_their_definitions():
    codes, y = create_coded_features()
    pairs = list(itertools.combinations(codes[:4], 2))
    information = mutual_info_score
    expected = [
        sum(normalized_mutual_info_score(f, y) for f in codes[:4]),
        sum(normalized_mutual_info_score(f, g) for f, g in pairs),
        sum(
            (
                compute_conditional_information(f, y, g)
                + compute_conditional_information(g, y, f)
                - information(f, y)
                - information(g, y)
            )
            / (compute_joint_entropy(f) + compute_joint_entropy(g))
            for f, g in pairs
        ),
    ]
    np.testing.assert_allclose(
        compute_information(codes, y).compute_objectives(np.arange(6)[None] < 4)[0], expected
    )


@pytest.mark.parametrize("criterion", ["disr", "cife"])
def test_the_greedy_baselines_follow_their_definitions(criterion):
    codes, y = create_coded_features(7)

    def compute_criterion(f, chosen):
        if criterion == "disr" and len(chosen):
            return sum(
                mutual_info_score(3 * f + g, y) / compute_joint_entropy(f, g, y) for g in chosen
            )
        return mutual_info_score(f, y) + sum(
            compute_conditional_information(f, g, y) - mutual_info_score(f, g) for g in chosen
        )

    order = []
    while len(order) < 7:
        order.append(
            max(set(range(7)) - set(order), key=lambda k: compute_criterion(codes[k], codes[order]))
        )
    assert rank_features(compute_information(codes, y), criterion) == order


def test_quantile_bins_separate_missing_and_rare_values():
    assert np.bincount(discretise_column(np.arange(100.0) ** 3, 4)).tolist() == [25] * 4
    for sign in (1, -1):
        codes = discretise_column(sign * np.array([0.0] * 194 + [1, 2, 3, 4, 5, np.nan]), 4)
        assert len({codes[0], codes[-2], codes[-1]}) == 3


def test_mutation_redraws_each_gene_at_the_papers_rate():
    codes, y = create_coded_features()
    information, rng = compute_information(codes, y), np.random.default_rng(0)
    genes = np.array([0.9, 0.1, 0.1, 0.9, 0.1, 0.9])
    changed = np.mean(
        [mutate_genes(genes, information, 0.4, rng) != genes for _ in range(3000)], axis=0
    )
    relevance = np.array([normalized_mutual_info_score(f, y) for f in codes[[0, 3, 5]]])
    np.testing.assert_allclose(changed[[0, 3, 5]], 0.4 * (1 - relevance / relevance[0]), atol=0.03)


def test_mutation_adds_a_complementary_feature_but_no_redundant_one():
    codes, y = create_coded_features()
    information, rng = compute_information(codes, y), np.random.default_rng(0)
    genes = np.array([0.9, 0.9, 0.1, 0.1, 0.1, 0.1])
    changed = np.mean(
        [mutate_genes(genes, information, 0.4, rng) != genes for _ in range(1000)], axis=0
    )
    assert changed[2] > 0.3 and changed[3] == 0


def test_redundant_features_share_a_cluster():
    cluster_ids = np.array([0, 1, 2, 0, 1, 2])
    feature_clusters = cluster_features(
        np.equal.outer(cluster_ids, cluster_ids) * 0.9, np.arange(6)
    )
    assert [cluster.tolist() for cluster in feature_clusters] == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_search_finds_subsets_of_the_true_front(adaptive):
    information = compute_information(*create_coded_features(11))
    options = {"adaptive": adaptive, "seed": 0, "population": 40}
    filters = list(warnings.filters)
    front = find_front(information, generations=40, **options)
    assert warnings.filters == filters
    all_subsets = np.array(list(itertools.product([False, True], repeat=11)))[1:]
    objectives = information.compute_objectives(all_subsets) * [1, -1, 1]
    true_front = {
        tuple(s)
        for s, m in zip(all_subsets, objectives, strict=True)
        if not (objectives > m).all(1).any()
    }
    assert np.mean([tuple(subset) in true_front for subset in front]) > 4 * len(true_front) / len(
        all_subsets
    )
    assert {
        tuple(subset) for subset in find_front(information, generations=100, **options)
    } <= true_front


@pytest.mark.parametrize("search", ["adaptive", "plain", "disr", "cife"])
def test_interacting_inputs_are_selected_among_noise(search):
    X = create_frame(500, 16)
    X.loc[::5, "d"], X["e"] = np.nan, 1.0
    y = 2 * (X["a"] > 0) + (X["b"] * (X["c"] + 0.3) > 0)
    selector = Nsga3Selector(search=search, population=40, generations=25).fit(X, y)
    selected = set(selector.get_feature_names_out())
    assert set("abc") <= selected and len(selected) <= 6 and "e" not in selected


def test_trimming_drops_the_noise_that_the_front_keeps():
    X = create_frame(400, 24)
    # With this seed the front has no row of "a" and "b" alone, so there is something to trim.
    selector = Nsga3Selector(population=40, generations=20, random_state=2)
    selector.fit(X, X["a"] + X["b"] > 0)
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert selector.front_[selector.chosen_].sum() > 2
    assert selector.score_ > selector.scores_.max()


def test_a_numeric_target_is_binned_and_scored_by_r2():
    X = create_frame(400, 6)
    selector = Nsga3Selector().fit(X, 1000 * (X["b"] + X["e"] ** 2))
    assert list(selector.get_feature_names_out()) == ["b", "e"]
    assert not selector.is_classification_ and selector.score_ > 0.8


def test_subsampling_a_majority_class_preserves_its_weight():
    X, y = create_frame(6000, 2).to_numpy(), (np.arange(6000) % 50 == 0).astype(int)
    assert SubsetScorer(X, y, None, is_classification=True).score_subset(
        np.array([True, True])
    ) == pytest.approx(0.98)


def test_a_pipeline_exports_without_the_dropped_inputs(tmp_path):
    X = create_frame(200, 5)
    model = make_pipeline(Nsga3Selector(), LogisticRegression()).fit(X, X["d"] > 0)
    masked = X.where(np.broadcast_to(model[0].support_, X.shape))
    assert masked.isna().any(axis=None)
    assert np.array_equal(
        compute_c_results(model, masked, tmp_path)["classify"][:, 0], model.predict(X)
    )


def test_select_prints_the_choice_and_the_baselines(tessr, tmp_path):
    X = create_frame(200, 5)
    X.assign(y=np.where(X["b"] + X["d"] > 0, "hot", "cold")).to_csv(tmp_path / "t.csv", index=False)
    status, stdout, _ = tessr("select", tmp_path / "t.csv", "--predict", "y")
    assert status == 0 and stdout.endswith("--inputs b,d\n")
    result = json.loads(
        tessr("select", tmp_path / "t.csv", "--predict", "y", "--baselines", "--json")[1]
    )
    assert result["selected"] == result["front"][result["chosen"]]["inputs"] == ["b", "d"]
    searches = [outcome["search"] for outcome in result["outcomes"]]
    assert searches == ["adaptive", "plain", "disr", "cife", "all inputs"]
    assert result["outcomes"][0]["test_score"] > 0.9


def test_held_out_rows_do_not_affect_the_selection():
    X = create_frame(200, 4)
    first, second = (
        tessr_codegen.select(X.assign(y=X["a"].where(X.index < 150, last)), "y")
        for last in (X["a"], 50 * X["c"])
    )
    assert first.front == second.front
    assert first.outcomes[0].test_score > 0.8 > second.outcomes[0].test_score


def test_fit_select_trains_on_the_chosen_inputs(tessr, tmp_path):
    X = create_frame(200, 5)
    options = ("--method", "lightgbm", "--evaluations", 1, "--select")
    fit_and_verify(tessr, X.assign(y=X["b"] + X["d"]), tmp_path, *options)
    manifest = json.loads((tmp_path / "c" / "model.manifest.json").read_text())
    assert [signal["name"] for signal in manifest["inputs"]] == ["b", "d"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--search", "best"), "choose from adaptive"),
        (("--search", "disr", "--population", 9), "--population does not apply"),
        (("--bins", 1), "from 2 to 32"),
        (("--generations", 10**6), "from 1 to 1,000"),
        (("--jobs", 0), "--jobs"),
        (("--inputs", "flat"), "every input is constant"),
    ],
)
def test_select_rejects_invalid_options(tessr, tmp_path, options, message):
    frame = create_frame(40).assign(flat=1.0, y=np.arange(40.0) % 7)
    assert message in get_error_message(tessr, frame, tmp_path, *options, command="select")
