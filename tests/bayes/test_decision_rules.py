import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedGroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelrs.bayes import BayesClassifier, GaussianBayes, MinimumRiskClassifier, NeymanPearsonClassifier
from kernelrs.svm import LSSVC

rng = np.random.default_rng(0)
y = np.arange(198) % 2
X = rng.normal(size=(198, 2)) + y[:, None]
KNOWN = FrozenEstimator(GaussianBayes.from_parameters([[0], [2]], [[[1]], [[1]]], [0.9, 0.1]))


class TestBayesClassifier:
    @pytest.mark.parametrize(
        "densities",
        [
            [stats.norm(0, [1, 2]), stats.norm(1, [1, 2])],
            {label: stats.multivariate_normal([label] * 2, [1, 4]) for label in (1, 0)},
        ],
    )
    @pytest.mark.parametrize("rows", [1, 2, 198])
    def test_frozen_distributions(self, densities, rows):
        expected = GaussianBayes.from_parameters([[0, 0], [1, 1]], [np.diag([1, 4])] * 2, [0.2, 0.8])
        model = BayesClassifier(densities, [0.2, 0.8]).fit(X, y)
        assert_allclose(model.predict_log_proba(X[:rows]), expected.predict_log_proba(X[:rows]))

    def test_an_estimator_is_fitted_to_each_class(self):
        model = BayesClassifier(GaussianMixture(reg_covar=0)).fit(X, y)
        assert_allclose(model.log_likelihood(X), GaussianBayes().fit(X, y).log_likelihood(X))

    def test_zero_and_infinite_densities(self):
        model = BayesClassifier([stats.beta(0.5, 0.5), stats.uniform(0, 2)], [0.25, 0.75]).fit(X[:, :1], y)
        assert_allclose(model.predict_proba([[0], [1.5], [3]]), [[1, 0], [0, 1], [0.25, 0.75]])
        assert_array_equal(model.log_likelihood_ratio([[0], [1.5], [3]]), [-np.inf, np.inf, 0])

    @pytest.mark.parametrize(
        ("densities", "message"),
        [
            (stats.norm(), "'densities' parameter"),
            ([stats.norm()], "one density for each"),
            ([stats.norm(0, -1)] * 2, "NaN"),
            ([stats.multivariate_normal([0])] * 2, "features"),
        ],
    )
    def test_bad_densities_are_named(self, densities, message):
        with pytest.raises(ValueError, match=message):
            BayesClassifier(densities).fit(X, y).predict(X)


class TestMinimumRisk:
    def test_no_rule_on_a_small_space_has_less_risk(self):
        space, priors = np.arange(5)[:, None], np.array([0.6, 0.4])
        densities, loss = [stats.binom(4, 0.3), stats.binom(4, 0.7)], np.array([[0, 5], [2, 0], [0.6, 0.8]])
        joint = np.hstack([density.pmf(space) for density in densities]) * priors
        best = min(itertools.product(range(3), repeat=5), key=lambda rule: (loss[list(rule)] * joint).sum())
        model = MinimumRiskClassifier(BayesClassifier(densities, priors), loss, reject_label=2)
        assert set(best) == {0, 1, 2}
        assert_array_equal(model.fit(space[:2], [0, 1]).predict(space), best)
        assert_allclose(model.conditional_risk(space), joint @ loss.T / joint.sum(axis=1, keepdims=True))
        assert model.mean_loss(space, [1, 1, 0, 0, 1]) == pytest.approx(loss[best, [1, 1, 0, 0, 1]].mean())

    def test_the_default_loss_gives_the_most_probable_class(self):
        assert_array_equal(
            MinimumRiskClassifier(GaussianNB()).fit(X, y).predict(X), GaussianNB().fit(X, y).predict(X)
        )

    def test_rejections_among_strings(self):
        names = np.array(["no", "yes"])[y]
        model = MinimumRiskClassifier(GaussianBayes(), [[0, 1], [1, 0], [0.2, 0.2]]).fit(X, names)
        unsure = model.predict_proba(X).max(axis=1) < 0.8
        assert_array_equal(model.predict(X) == -1, unsure)
        assert model.score(X, names) == np.mean((model.estimator_.predict(X) == names) & ~unsure)

    def test_bad_losses_and_labels_are_named(self):
        with pytest.raises(ValueError, match="shape"):
            MinimumRiskClassifier(GaussianNB(), np.ones((2, 3))).fit(X, y)
        with pytest.raises(ValueError, match="reject_label"):
            MinimumRiskClassifier(GaussianNB(), np.ones((3, 2))).fit(X, 2 * y - 1)


class TestNeymanPearson:
    def test_two_normals_give_the_textbook_cut_and_power(self):
        labels = np.arange(40_000) % 2
        model = NeymanPearsonClassifier(KNOWN, 0.1).fit(rng.normal(2 * labels)[:, None], labels)
        cut = stats.norm.ppf(0.9)
        assert_array_equal(model.predict([[cut - 0.04], [cut + 0.04]]), [0, 1])
        assert model.threshold_ == pytest.approx(2 * cut - 2, abs=0.08)
        assert model.power_ == pytest.approx(stats.norm.cdf(2 - cut), abs=0.015)

    @pytest.mark.parametrize(("rate", "rank"), [(0.01, 99), (0.07, 93), (0.29, 71), (0.105, 90)])
    @pytest.mark.parametrize("positive", [0, 1])
    def test_the_threshold_is_an_order_statistic_of_held_out_scores(self, rate, rank, positive):
        groups, sign = np.arange(198) // 6, 2 * positive - 1
        model = NeymanPearsonClassifier(LSSVC(), rate, pos_label=positive).fit(X, y, groups=groups)
        scores = cross_val_predict(
            LSSVC(), X, y, groups=groups, cv=StratifiedGroupKFold(), method="decision_function"
        )
        assert model.threshold_ == np.sort(sign * scores[y != positive])[rank - 1]
        alarms = sign * LSSVC().fit(X, y).decision_function(X) > model.threshold_
        assert_array_equal(model.predict(X) == positive, alarms)

    def test_one_split_keeps_its_model(self):
        model = NeymanPearsonClassifier(GaussianBayes(), cv=[(np.arange(100), np.arange(100, 198))]).fit(X, y)
        assert_array_equal(model.estimator_.means_, GaussianBayes().fit(X[:100], y[:100]).means_)
        assert model.predict(X[100::2]).mean() == model.false_alarm_ == 1 / 49

    def test_a_precomputed_kernel_is_split_both_ways(self):
        given = NeymanPearsonClassifier(LSSVC(kernel="precomputed")).fit(X @ X.T, y)
        assert given.threshold_ == pytest.approx(
            NeymanPearsonClassifier(LSSVC(kernel="linear")).fit(X, y).threshold_
        )

    def test_ties_raise_no_alarm(self):
        model = NeymanPearsonClassifier(KNeighborsClassifier(1), 0.05).fit(X, y)
        assert model.false_alarm_ == 0 and not model.predict(X).any()

    @pytest.mark.parametrize("cv", [5, RepeatedStratifiedKFold(n_repeats=3, random_state=0)])
    def test_too_few_samples_detect_nothing(self, cv):
        with pytest.warns(UserWarning, match="needs 199 held-out"):
            model = NeymanPearsonClassifier(GaussianBayes(), 0.005, cv=cv).fit(X, y)
        assert model.threshold_ == np.inf and not model.predict(X).any()


@pytest.mark.filterwarnings("ignore:A false-alarm rate")
@parametrize_with_checks(
    [
        BayesClassifier(KernelDensity()),
        MinimumRiskClassifier(GaussianBayes()),
        NeymanPearsonClassifier(GaussianBayes(), 0.1, cv=3),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_two_classes_are_decided_as_by_argmax_ties_included():
    rows = np.array([[-np.pi], [1.0], [0.999], [1.001], [50.0]])
    rule = BayesClassifier([stats.uniform(-1, 2.0005), stats.uniform(0.9995, 2.0005)]).fit(rows[:2], [0, 1])
    assert_array_equal(rule.predict(rows), rule.predict_proba(rows).argmax(axis=1))
    cautious = MinimumRiskClassifier(FrozenEstimator(rule)).fit(rows[:2], [0, 1])
    assert_array_equal(cautious.predict(rows), cautious.conditional_risk(rows).argmin(axis=1))
    assert_array_equal(cautious.predict(rows), [0, 0, 0, 1, 0])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_long_batch_breaks_ties_as_single_rows_do(n_classes):
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(600, 2)), rng.integers(n_classes, size=600)
    rule = MinimumRiskClassifier(KNeighborsClassifier(4)).fit(points, labels)
    expected = rule.conditional_risk(points).argmin(axis=1)
    np.testing.assert_array_equal(rule.predict(points), expected)
    np.testing.assert_array_equal([rule.predict([point])[0] for point in points[:50]], expected[:50])
