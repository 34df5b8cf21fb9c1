"""The plots' artists match the results' values."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import mnarpp as mp
from mnarpp.data.kinds import KINDS, Kind
from mnarpp.data.transforms import Transform
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic, simulate_hospital

FAST_OPTIONS = {"n_starts": 2, "seed": 0, "progress": False}
SPECIAL_NAMES = ["<script>", "$x_1$", "a/b", "=1+1"]
TABLE, _ = simulate_clinic()


@pytest.fixture(scope="module")
def fit():
    return mp.fit(mp.Mixture(2, "MNARzj", kinds=CLINIC_KINDS), TABLE, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def posterior():
    return mp.load(Path(__file__).parents[1] / "fixtures" / "posterior-v1.nc")


@pytest.fixture(scope="module")
def semiparametric_fit():
    return mp.fit_semiparametric(TABLE, [1, 2, 3], n_bootstrap=20, **FAST_OPTIONS)


def get_panel(figure, title):
    assert isinstance(figure, Figure)
    (ax,) = (ax for ax in figure.axes if ax.get_title("left") == title)
    return ax


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def extract_svg_text(figure):
    """Return the text elements of the saved SVG. Mathtext would be split into glyphs."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return {node.text for node in ElementTree.fromstring(image.getvalue()).findall(".//{*}text")}


def test_prior_predictive_matches_table_and_priors():
    priors = mp.Priors(means={"age": (30, 0.01)}, missing_rates={"marker": (0.6, 0.01)})
    table = TABLE.rename(columns={"pressure": "$x_1$"})
    figure = mp.plots.prior_predictive(
        mp.Mixture(1, "MCAR", priors=priors), table, columns=["marker", "age", "stage", "$x_1$"]
    )
    assert "$x_1$" in extract_svg_text(figure)
    rates, age = get_panel(figure, "Missing rates"), get_panel(figure, "age")
    assert rates.lines[0].get_xdata() == pytest.approx(table[get_row_labels(rates)].isna().mean())
    sd = np.sqrt(0.01**2 + 0.6 * 0.4 / len(table))
    interval = rates.collections[0].get_segments()[0][:, 0]
    assert interval == pytest.approx(stats.norm(0.6, sd).interval(0.9), abs=0.4 * sd)
    assert np.median(age.lines[0].get_xdata()) == pytest.approx(table["age"].median(), rel=0.01)
    assert np.median(np.array(age.collections[0].get_segments())[..., 0]) == pytest.approx(30, 0.01)
    shares = get_panel(figure, "stage").lines[0].get_xdata()
    assert shares == pytest.approx(table["stage"].value_counts(normalize=True).sort_index())


def test_profiles_match_locations_quartiles_and_level_probabilities(fit):
    figure, params = mp.plots.profiles(fit), fit.params
    age, means = get_panel(figure, "age"), params["means"].sel(continuous="age").values
    sds = np.sqrt(params["covariances"].sel(continuous="age", continuous_bis="age").values)
    assert [line.get_xdata()[0] for line in age.lines] == pytest.approx(means)
    for bar, mean, sd in zip(age.collections[::2], means, sds, strict=True):
        assert bar.get_paths()[0].get_extents().intervalx == pytest.approx(
            stats.norm(mean, sd).interval(0.5)
        )
    medians = [line.get_xdata()[0] for line in get_panel(figure, "marker").lines]
    assert medians == pytest.approx(np.exp(params["means"].sel(continuous="marker").values))
    stage, shares = get_panel(figure, "stage"), fit.estimates().query("column == 'stage'")
    shares = shares.query("quantity == 'probability'").set_index(["cluster", "level"])["estimate"]
    for k in range(2):
        assert stage.lines[k].get_xdata() == pytest.approx(
            shares[k][get_row_labels(stage)].to_numpy()
        )


def test_profile_intervals_are_quantiles_of_the_draws(posterior):
    figure = mp.plots.profiles(posterior, probability=0.8)
    bars = [c.get_segments()[0][:, 0] for c in get_panel(figure, "age").collections[1::2]]
    draws = posterior.idata.posterior["means"].isel(continuous=0)
    assert bars == pytest.approx(draws.quantile([0.1, 0.9], ("chain", "draw")).values.T)
    assert posterior.undetermined["marker"].tolist() == [False, True]
    marker = get_panel(figure, "marker")
    assert len(marker.lines) == 1
    assert [text.get_text() for text in marker.texts] == ["undetermined"]


def test_contributions_stack_missingness_on_values(fit):
    (ax,), shares = mp.plots.contributions(fit).axes, fit.contributions().columns
    values, missingness = ax.containers
    assert get_row_labels(ax) == shares.index.tolist()
    assert [bar.get_width() for bar in values] == pytest.approx(shares["values"].tolist())
    assert [bar.get_x() for bar in missingness] == pytest.approx(shares["values"].tolist())
    assert [bar.get_width() for bar in missingness] == pytest.approx(shares["gaps"].tolist())


def test_missing_pattern_matches_sorted_mask_of_each_cluster(fit):
    (ax,) = mp.plots.missing_pattern(fit).axes
    assert len(ax.images) == 2
    for k, image in enumerate(ax.images):
        mask = TABLE.loc[fit.labels == k, get_row_labels(ax)].isna().to_numpy(int)
        assert pytest.approx(np.array(sorted(mask.tolist()))) == np.asarray(image.get_array()).T


def test_pooled_bands_preserve_weighted_missing_rates():
    weights = np.arange(len(TABLE)) % 4
    fit = mp.fit(mp.Mixture(2, kinds=CLINIC_KINDS), TABLE, sample_weight=weights, **FAST_OPTIONS)
    (ax,) = mp.plots.missing_pattern(fit, rows_per_band=5).axes
    for k, image in enumerate(ax.images):
        cluster_weights, bands = weights * (fit.labels == k), np.asarray(image.get_array())
        assert bands.shape[1] == cluster_weights.sum() // 5
        assert bands.mean(axis=1) == pytest.approx(
            np.average(TABLE[get_row_labels(ax)].isna(), axis=0, weights=cluster_weights)
        )
    bars = mp.plots.uncertainty(fit).axes[0].patches
    assert sum(bar.get_height() for bar in bars) == weights.sum()


def test_missing_rate_heatmap_and_annotations_match_parameters(fit):
    (ax,) = mp.plots.missing_rates(fit).axes
    rates = fit.params["missing_rates"].sel(incomplete=get_row_labels(ax)).values.T
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(rates)
    assert [t.get_text().split()[0] for t in ax.texts] == [f"{rate:.0%}" for rate in rates.ravel()]


@pytest.mark.parametrize(
    ("link", "inverse_link"), [("probit", special.ndtr), ("logit", special.expit)]
)
def test_missing_probability_matches_link_in_table_units(link, inverse_link):
    spec = mp.Mixture(2, "self-masking", link=link, kinds={"marker": "lognormal"})
    fit = mp.fit(spec, TABLE[["age", "pressure", "marker"]], **FAST_OPTIONS)
    figure = mp.plots.missing_probability(fit)
    for name, scale in [("pressure", np.asarray), ("marker", np.log)]:
        ax, params = get_panel(figure, name), fit.params.sel(incomplete=name)
        for k in range(2):
            values, probabilities = ax.lines[k].get_data()
            predictor = params["intercepts"].values[k] + params["slopes"].values[k] * scale(values)
            assert probabilities == pytest.approx(inverse_link(predictor))
            assert probabilities.max() < ax.get_ylim()[1]


def test_imputations_match_observed_and_imputed_distributions(fit):
    figure, missing = mp.plots.imputations(fit), TABLE.isna()
    completions, ax = fit.impute(40, seed=1), get_panel(figure, "pressure")
    observed, imputed = (patch.get_data() for patch in ax.patches)
    observed_values = TABLE["pressure"].dropna()
    assert observed.values == pytest.approx(
        np.histogram(observed_values, observed.edges)[0] / len(observed_values)
    )
    missing_values = pd.concat(table["pressure"][missing["pressure"]] for table in completions)
    # Both samples have over 1,000 draws, so their shares differ by an SE of at most 0.02.
    expected = np.histogram(missing_values, imputed.edges)[0].cumsum() / len(missing_values)
    assert imputed.values.cumsum() == pytest.approx(expected, abs=0.06)
    assert np.abs(observed.values.cumsum() - expected).max() > 0.12
    assert ax.get_xlabel() == f"{missing['pressure'].sum()} missing"

    ax = get_panel(figure, "stage")
    missing_values = pd.concat(table["stage"][missing["stage"]] for table in completions)
    for bars, cells, tolerance in zip(
        ax.containers, [TABLE["stage"], missing_values], [0, 0.06], strict=True
    ):
        shares = cells.value_counts(normalize=True)[get_row_labels(ax)].tolist()
        assert [bar.get_width() for bar in bars] == pytest.approx(shares, abs=tolerance + 1e-12)


def test_imputations_of_positive_column_are_not_negative():
    fit = mp.fit(
        mp.Mixture(1, kinds="continuous", structure="basic"),
        TABLE[["pressure", "marker"]],
        **FAST_OPTIONS,
    )
    figure = mp.plots.imputations(fit)
    _, imputed = (patch.get_data() for patch in get_panel(figure, "marker").patches)
    assert imputed.edges[0] >= 0
    assert imputed.values.sum() > 0.95


def test_uncertainty_counts_rows_and_averages_memberships(fit):
    left, right = mp.plots.uncertainty(fit).axes
    for k, bars in enumerate(left.containers):
        certainty = fit.membership[k][fit.labels == k]
        counts, _ = np.histogram(certainty, [*(bar.get_x() for bar in bars), 1.01])
        assert [bar.get_height() for bar in bars] == counts.tolist()
    means = fit.membership.groupby(fit.labels).mean().to_numpy()
    assert np.asarray(right.images[0].get_array()) == pytest.approx(means)


def test_projection_of_two_complete_columns_is_isometric():
    table = TABLE[["age", "pressure"]].dropna()
    fit = mp.fit(mp.Mixture(2), table, **FAST_OPTIONS)
    (ax,) = mp.plots.projection(fit).axes
    point_sets = [c.get_offsets().data for c in ax.collections if len(c.get_offsets()) > 1]
    radii = np.hypot(*((table - table.mean()) / table.std(ddof=0)).to_numpy().T)
    assert len(point_sets) == 2
    for k, points in enumerate(point_sets):
        assert np.sort(np.hypot(*points.T)) == pytest.approx(np.sort(radii[fit.labels == k]))
    # The first direction joins the two centres, so both have a second coordinate of 0.
    scores = np.vstack(point_sets)
    scores = scores[np.argsort(np.hypot(*scores.T))]
    shares = fit.membership.to_numpy()[np.argsort(radii)]
    assert shares.T @ scores[:, 1] / shares.sum(axis=0) == pytest.approx([0, 0], abs=1e-3)


def test_density_curves_match_fitted_densities(semiparametric_fit):
    ax = get_panel(mp.plots.densities(semiparametric_fit), "age")
    for k in range(semiparametric_fit.n_clusters):
        values, heights = ax.lines[k].get_data()
        subset = semiparametric_fit.densities.query(
            f"column == 'age' and cluster == {k}"
        ).set_index("value")
        assert heights == pytest.approx(subset["density"][values].to_numpy())
        band_maximum = ax.collections[k].get_paths()[0].get_extents().ymax
        assert band_maximum == pytest.approx(subset["upper"].max())


def test_criteria_match_differences_from_best_candidate(semiparametric_fit):
    with ThreadPoolExecutor(1) as executor:
        comparison = mp.search(
            TABLE[["age", "pressure", "stage"]],
            [1, 2, 3],
            mechanisms=["MCAR", "MNARz"],
            executor=executor,
            **FAST_OPTIONS,
        )
    figure = mp.plots.criteria(comparison)
    for name in ("icl", "bic"):
        points = np.vstack([line.get_xydata() for line in get_panel(figure, name.upper()).lines])
        points = points[np.argsort(points[:, 1])]
        table = comparison.table.sort_values(name)
        assert points[:, 1] == pytest.approx((table[name] - table[name].min()).to_numpy())
        assert points[:, 0].round().tolist() == table["n_clusters"].tolist()
    (line,) = mp.plots.criteria(semiparametric_fit).axes[0].lines
    assert line.get_ydata() == pytest.approx(semiparametric_fit.evidence["delta_hqc"].to_numpy())


def test_waic_differences_are_relative_to_highest_elpd(posterior):
    shifted = replace(posterior, arrays=posterior.arrays | {"means": posterior.arrays["means"] + 1})
    ranked = mp.compare({"shifted": shifted, "original": posterior}, criterion="waic")
    (points,) = get_panel(mp.plots.criteria(ranked), "WAIC").containers
    difference = posterior.waic().elpd - shifted.waic().elpd
    assert points.lines[0].get_ydata().tolist() == pytest.approx([0, difference])


def test_criteria_use_distinct_line_style_for_each_covariance(monkeypatch):
    names = ["full", *(f"structure {index}" for index in range(6))]
    monkeypatch.setattr("mnarpp.plots.models.COVARIANCES", names)
    fit = mp.fit(mp.Mixture(1), TABLE[["age", "pressure"]], **FAST_OPTIONS)
    comparison = mp.compare(dict.fromkeys(names, fit))
    figure = mp.plots.criteria(replace(comparison, table=comparison.table.assign(covariance=names)))
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts[1:]] == names
    # Line2D.get_linestyle returns "--" for every custom pattern, so compare the SVG styles.
    image = io.BytesIO()
    legend.set_gid("legend")
    figure.savefig(image, format="svg")
    paths = ElementTree.fromstring(image.getvalue()).findall(".//*[@id='legend']/{*}g/{*}path")
    assert len({path.get("style") for path in paths}) == len(names)


class AsinhTransform(Transform):
    label, axis_scale = "asinh", "asinh"

    def transform_values(self, values):
        return np.arcsinh(values)

    def untransform_values(self, transformed):
        return np.sinh(transformed)

    def compute_log_jacobian(self, transformed):
        return -np.log(np.cosh(transformed))


def test_plots_use_scale_and_label_of_new_transform(monkeypatch):
    monkeypatch.setitem(KINDS, "asinh", Kind("gaussian", "a test kind", AsinhTransform()))
    spec = mp.Mixture(2, kinds={"marker": "asinh"})
    fit = mp.fit(spec, TABLE[["age", "marker"]], **FAST_OPTIONS)
    assert get_panel(mp.plots.profiles(fit), "marker").get_xlabel().endswith(", asinh scale")
    for plot in (mp.plots.profiles, mp.plots.imputations, mp.plots.missing_probability):
        figure = plot(fit)
        assert get_panel(figure, "marker").get_xscale() == "asinh"
        assert not any("$" in text for text in extract_svg_text(figure))


def test_checks_plot_every_statistic_with_its_flag():
    checks = mp.check(
        mp.fit(mp.Mixture(1, "MCAR", structure="basic"), TABLE, **FAST_OPTIONS), n_replicates=50
    )
    figure, table = mp.plots.checks(checks), checks.table
    is_mask_check = table["check"].isin(["missing rate", "gaps per row", "missing together"])
    values, ax = table[~is_mask_check], figure.axes[-1]
    assert values["flagged"].any()
    for line, flagged in zip(ax.lines, [False, True], strict=True):
        subset = values[values["flagged"] == flagged]
        assert line.get_xdata() == pytest.approx(subset["z"].to_numpy())
        assert [get_row_labels(ax)[index] for index in line.get_ydata()] == subset[
            "column"
        ].tolist()
    rates = get_panel(figure, "Missing rates").lines[1].get_ydata()
    assert rates == pytest.approx(TABLE.isna().mean().drop("age").to_numpy())


def test_sensitivity_lines_match_result_tables():
    with ThreadPoolExecutor(1) as executor:
        sensitivity = mp.sensitivity(
            mp.Mixture(2),
            TABLE[["age", "pressure"]],
            slopes=[-1, 1],
            executor=executor,
            **FAST_OPTIONS,
        )
    figure = sensitivity.plot()
    slopes, shares = get_panel(figure, "Rows that change cluster").lines[0].get_data()
    assert slopes.tolist() == [-1, 0, 1]
    assert shares == pytest.approx(sensitivity.table["rows_moved"].to_numpy())
    lines = [line.get_ydata() for line in get_panel(figure, "pressure").lines]
    assert lines[:2] == pytest.approx(sensitivity.cluster_means["pressure"].unstack().to_numpy().T)
    assert lines[2] == pytest.approx(sensitivity.column_means["pressure"].to_numpy())


def test_special_characters_in_names_and_levels_render_literally():
    table = TABLE[["pressure", "marker", "visits", "stage"]].set_axis(SPECIAL_NAMES, axis=1)
    table["=1+1"] = table["=1+1"].map({"I": "<script>x", "II": "$x_2$", "III": r"$\frac$"})
    fit = mp.fit(mp.Mixture(2, kinds={"a/b": "poisson"}), table, **FAST_OPTIONS)
    for name in ("profiles", "imputations"):
        assert {*SPECIAL_NAMES, *table["=1+1"].dropna()} <= extract_svg_text(
            getattr(mp.plots, name)(fit)
        )
    for name in ("contributions", "missing_pattern", "missing_rates", "checks"):
        assert set(SPECIAL_NAMES) <= extract_svg_text(getattr(mp.plots, name)(fit))
    assert set(SPECIAL_NAMES[:3]) <= extract_svg_text(mp.plots.missing_probability(fit))
    assert any("$x_1$" in text for text in extract_svg_text(mp.plots.projection(fit)))
    assert set(SPECIAL_NAMES[:3]) <= extract_svg_text(
        mp.plots.densities(mp.fit_semiparametric(table, 2, **FAST_OPTIONS))
    )


def test_no_text_overlaps_at_30_columns_and_8_clusters():
    table = pd.DataFrame(simulate_hospital(800, 30, 8).values).add_prefix("laboratory value ")
    fit = mp.fit(mp.Mixture(8, "MNARzj", covariance="diag"), table, **FAST_OPTIONS)
    for plot in (mp.plots.missing_rates, mp.plots.missing_pattern, mp.plots.projection):
        figure = plot(fit)
        figure.draw_without_rendering()
        (ax,) = figure.axes
        texts = [*ax.texts, *ax.get_yticklabels(), ax.xaxis.label, ax.yaxis.label, *figure.legends]
        boxes = [box for text in texts if (box := text.get_window_extent()).width]
        assert len(boxes) >= 8
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_invalid_result_types_and_columns_raise_input_error(fit, semiparametric_fit):
    for call, message in [
        (lambda: mp.plots.profiles(TABLE), "not DataFrame"),
        (lambda: mp.plots.profiles(fit, columns=["agee"]), "agee"),
        (lambda: mp.plots.missing_rates(fit, columns="age"), "columns with missing values"),
        (lambda: mp.plots.imputations(semiparametric_fit), "cannot sample missing values"),
        (lambda: mp.plots.densities(fit), "takes a SemiparametricFit"),
        (lambda: mp.plots.criteria(fit), "takes a Comparison"),
        (lambda: mp.plots.sensitivity(fit), "mp.sensitivity"),
    ]:
        with pytest.raises(mp.InputError, match=message):
            call()


def test_plotting_does_not_import_pyplot_or_change_rcparams():
    script = """
import sys, matplotlib, mnarpp as mp
before = matplotlib.rcParams.copy()
figure = mp.plots.uncertainty(mp.load(sys.argv[1]))
assert figure._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules and "pymc" not in sys.modules
assert all(matplotlib.rcParams[key] == before[key] for key in before if key != "backend")
"""
    fixture_path = Path(__file__).parents[1] / "fixtures" / "fit-v1.nc"
    process = subprocess.run(
        [sys.executable, "-c", script, fixture_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
