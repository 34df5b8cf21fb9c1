"""The HTML report matches the result, escapes user text and loads no resources."""

import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mnarpp as mp
from mnarpp.reporting.findings import assess_convergence, format_percent
from mnarpp.reporting.tables import describe_kinds
from tests.support.scenarios import CLINIC_KINDS, simulate_clinic

FAST_OPTIONS = {"n_starts": 2, "seed": 0, "progress": False}
SPECIAL_NAMES = ["<script>", "$x_1$", "a/b", "=1+1"]
SPECIAL_LEVELS = {"I": "<script>document.title='run'</script>", "II": "$x_2$", "III": "=2+2"}
TITLE = "</title><b>Ward 7"
TABLE, TRUE_LABELS = simulate_clinic()
NARROW_TABLE = TABLE[["age", "pressure", "stage"]]
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


def strip_tags(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Page:
    def __init__(self, result, output_directory, **options):
        self.path = result.report(output_directory / "report.html", **options)
        self.html = self.path.read_text("utf-8")
        sections = re.findall(r'<section id="(\w+)">(.*?)</section>', self.html, re.S)
        self.sections = dict(sections)
        self.text = {name: strip_tags(html) for name, html in sections}
        images = re.findall(r'<img alt="([^"]*)"[^>]*base64,([^"]*)"', self.html)
        self.figures = {name: ElementTree.fromstring(b64decode(data)) for name, data in images}

    def get_rows(self, section):
        """Return the cells of a section's tables, by row heading."""
        rows = re.findall(r'<tr><th scope="row">(.*?)</th>(.*?)</tr>', self.sections[section], re.S)
        return {
            strip_tags(name): list(map(strip_tags, cells.split("</td>")[:-1]))
            for name, cells in rows
        }


def parse_numbers(cells):
    return [float(x.replace(",", "")) for x in re.findall(r"-?\d[\d,]*\.?\d*", " ".join(cells))]


@pytest.fixture(scope="module")
def fit():
    table = TABLE.set_axis([f"patient {index}" for index in TABLE.index])
    return mp.fit(mp.Mixture(2, "MNARz", kinds=CLINIC_KINDS), table, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    died = pd.Series(TRUE_LABELS == 1, fit.labels.index, name="died")
    return Page(fit, tmp_path_factory.mktemp("fit"), outcomes=died)


@pytest.fixture(scope="module")
def special_character_page(tmp_path_factory):
    table = TABLE[["pressure", "marker", "visits", "stage"]].set_axis(SPECIAL_NAMES, axis=1)
    table["=1+1"] = table["=1+1"].map(SPECIAL_LEVELS)
    table.index = [f"<img src=x{index}>" for index in table.index]
    result = mp.fit(mp.Mixture(2, kinds={"a/b": "poisson"}), table, **FAST_OPTIONS)
    return Page(result, tmp_path_factory.mktemp("special"), title=TITLE)


@pytest.fixture(scope="module")
def posterior():
    return mp.load(Path(__file__).parents[1] / "fixtures" / "posterior-v1.nc")


def test_findings_are_first_section_and_match_result(fit, page):
    assert (
        " ".join(page.sections) == "findings data clusters outcomes gaps certainty checks methods"
    )
    findings, confident_share = page.text["findings"], (fit.membership.max(axis=1) >= 0.9).mean()
    assert "The fit converged; no sampler was run" in findings
    assert f"400 rows into 2 clusters. It assigns {confident_share:.0%} of them" in findings
    assert f"occur in {TABLE.isna().any(axis=1).mean():.0%} of the rows" in findings
    for k, size in fit.labels.value_counts().items():
        assert f"Cluster {k} {size} rows assigned" in findings
    assert "Higher marker" in findings.partition("Cluster 1")[2]
    assert "share with died = True" in findings


def test_tables_match_result_values(fit, page):
    means = fit.params["means"].sel(continuous="age").values
    rows = page.get_rows("clusters")
    assert parse_numbers(rows["age: mean"])[::3] == pytest.approx(means, abs=0.05)
    medians = [*TABLE["age"].groupby(fit.labels.to_numpy()).median(), TABLE["age"].median()]
    assert parse_numbers(rows["age, median [quartiles]"])[::3] == pytest.approx(medians, abs=0.01)
    missing = TABLE["marker"].isna()
    assert page.get_rows("data")["marker"][:2] == [
        "lognormal",
        f"{missing.sum()} ({missing.mean():.1%})",
    ]
    least_certain = fit.membership.max(axis=1).nsmallest(10)
    assert list(page.get_rows("certainty"))[2:] == least_certain.index.tolist()
    label = fit.labels[least_certain.index[0]]
    assert (
        page.get_rows("certainty")[least_certain.index[0]][0]
        == f"cluster {label}: {least_certain.iloc[0]:.1%}"
    )


def test_cluster_profiles_use_empirical_missing_rates(tmp_path):
    table = NARROW_TABLE.assign(weight=np.random.default_rng(0).normal(70, 9, len(NARROW_TABLE)))
    table.loc[table.index[:4], "weight"] = np.nan
    table["pressure"] = table["pressure"].mask((TRUE_LABELS == 1) & (table.index % 2 == 0))
    result = mp.fit(mp.Mixture(2, "MNARz"), table, **FAST_OPTIONS)
    page = Page(result, tmp_path)
    observed_rates = result.membership.T @ table.isna().astype(float)
    observed_rates = observed_rates.div(result.membership.sum(), axis=0)
    assert page.get_rows("gaps")["weight"] == [f"{share:.1%}" for share in observed_rates["weight"]]
    low, high = observed_rates["pressure"]
    assert f"pressure missing more often {high:.0%}, against {low:.0%}" in page.text["findings"]
    assert "weight missing more often" not in page.text["findings"]


def test_report_is_identical_after_save_and_load(fit, page, tmp_path):
    died = pd.Series(TRUE_LABELS == 1, fit.labels.index, name="died")
    assert Page(mp.load(fit.save(tmp_path / "fit.nc")), tmp_path, outcomes=died).html == page.html


def test_report_references_no_external_resources(page):
    assert "default-src 'none'" in page.html
    assert not re.search(r"<script|@import|url\(|https?:", page.html)
    links = re.findall(r'(?:src|href)="([^"]*)"', page.html)
    anchors = {link[1:] for link in links if not link.startswith("data:")}
    assert anchors == set(page.sections) - {"findings"}
    assert len(page.figures) == 8
    for figure in page.figures.values():
        references = [v for node in figure.iter() for k, v in node.items() if k.endswith("href")]
        assert all(link.startswith(("#", "data:")) for link in references)


def test_special_characters_in_names_are_escaped(special_character_page):
    assert not re.search(r"<script|<b>|<img src", special_character_page.html)
    assert list(special_character_page.get_rows("data")) == SPECIAL_NAMES
    assert {f"=1+1 = {level}" for level in SPECIAL_LEVELS.values()} <= set(
        special_character_page.get_rows("clusters")
    )
    assert all(
        row.startswith("<img src=x")
        for row in list(special_character_page.get_rows("certainty"))[2:]
    )
    svg_text = {
        node.text for node in special_character_page.figures["Profiles"].findall(".//{*}text")
    }
    assert {*SPECIAL_NAMES, "$x_2$", "=2+2"} <= svg_text
    assert not any(
        figure.findall(".//{*}script") for figure in special_character_page.figures.values()
    )


#: Loads the report in a 375 px frame and replaces its own body with the frame's state as JSON.
PROBE_PAGE = """<!DOCTYPE html><body>
<iframe style="width: 375px" src="report.html"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const queryAll = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: page.scripts.length,
    decoded: queryAll("img").map((image) => image.naturalWidth > 0),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    loaded: frames[0].performance.getEntriesByType("resource").map((entry) => entry.name),
  });
};
</script>"""


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not on PATH")
def test_report_renders_in_chromium(special_character_page, tmp_path):
    probe = special_character_page.path.with_name("probe.html")
    probe.write_text(PROBE_PAGE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [BROWSER, *flags, "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    page_state = json.loads(strip_tags(dom.stdout))
    assert page_state["title"] == TITLE
    for text in [TITLE, "400 rows into 2 clusters", *SPECIAL_NAMES, *SPECIAL_LEVELS.values()]:
        assert text in page_state["text"]
    assert page_state["decoded"] == [True] * 8
    assert (page_state["scripts"], page_state["overflow"], page_state["loaded"]) == (0, 0, [])


def test_posterior_report_has_intervals_and_sampler_problems(posterior, tmp_path):
    page = Page(posterior, tmp_path)
    assert page.text["findings"].startswith("Findings The sampler cannot be trusted yet")
    assert all(page.text["findings"].count(p) == 1 for p in posterior.diagnostics.problems)
    age = posterior.estimates().query("column == 'age' and quantity == 'mean'")
    expected = age[["estimate", "lower", "upper"]].to_numpy().ravel()
    assert parse_numbers(page.get_rows("clusters")["age: mean"]) == pytest.approx(
        expected, abs=0.05
    )
    assert page.get_rows("clusters")["marker: median"][1] == "†"
    assert f"Seed {posterior.seed}" in page.text["methods"]


def test_undetermined_outcomes_are_redacted(posterior, tmp_path):
    probabilities = posterior.membership[0].to_numpy()
    # Two rows are too few to determine the mean of cluster 1.
    values = np.where(probabilities > 0.99, np.arange(len(probabilities)) % 3, np.nan)
    values[np.argsort(probabilities)[:2]] = 777
    page = Page(
        posterior, tmp_path, outcomes=pd.Series(values, posterior.labels.index, name="stay")
    )
    assert [cell == "†" for cell in page.get_rows("outcomes")["stay: mean"]] == [False, True]
    assert "under five effective observations" in page.text["outcomes"]
    assert "stay" not in page.text["findings"]


def test_semiparametric_numeric_kinds_are_described_as_smooth_curves():
    result = mp.fit_semiparametric(TABLE, 1, kinds=CLINIC_KINDS, **FAST_OPTIONS)
    assert describe_kinds(result) == {
        "continuous": "a smooth curve of any shape",
        "lognormal": "a smooth curve of any shape on the log scale",
        "categorical": "a share for each level",
        "poisson": "a smooth curve of any shape",
    }


def test_convergence_status_matches_diagnostics(fit, posterior):
    converged = replace(posterior, diagnostics=replace(posterior.diagnostics, problems=()))
    assert assess_convergence(converged).heading == "The sampler converged"
    assert assess_convergence(replace(fit, converged=False)).heading == "This fit did not converge"
    assert (
        assess_convergence(replace(fit, collapsed=("age",))).heading == "This fit cannot be trusted"
    )


def test_semiparametric_report_has_densities_and_no_imputations(tmp_path):
    result = mp.fit_semiparametric(NARROW_TABLE, [1, 2], **FAST_OPTIONS)
    page = Page(result, tmp_path)
    assert {"Densities", "The number of clusters"} <= set(page.figures)
    assert "Observed and imputed values" not in page.figures
    differences = [parse_numbers(cells)[1] for cells in page.get_rows("comparison").values()]
    assert differences == pytest.approx(result.evidence["delta_hqc"].tolist(), abs=0.05)
    assert "uses no priors" in page.text["methods"]


def test_comparison_report_has_best_result_and_ranking(fit, tmp_path):
    specs = {f"K={k}": mp.Mixture(k, structure="basic") for k in (1, 2)}
    comparison = mp.compare(
        {name: mp.fit(spec, NARROW_TABLE, **FAST_OPTIONS) for name, spec in specs.items()}
    )
    page, icl = Page(comparison, tmp_path), comparison.table["icl"]
    ranking = page.get_rows("comparison")
    assert list(ranking) == ["K=2", "K=1"]
    assert [parse_numbers(row)[0] for row in ranking.values()] == pytest.approx(
        icl.tolist(), abs=0.05
    )
    assert f"best of 2 by ICL, {icl['K=1'] - icl['K=2']:.1f} ahead" in page.text["findings"]
    assert "cannot prove" in page.text["comparison"]
    with pytest.raises(mp.InputError, match="other rows or columns"):
        fit.report(tmp_path / "other.html", comparison=comparison)


def test_single_cluster_report_omits_certainty_section(tmp_path):
    page = Page(mp.fit(mp.Mixture(1), NARROW_TABLE, **FAST_OPTIONS), tmp_path)
    assert "all 400 rows as one group" in page.text["findings"]
    assert "certainty" not in page.sections


def test_complete_table_report_omits_missing_values_section(tmp_path):
    page = Page(mp.fit(mp.Mixture(2), NARROW_TABLE.dropna(), **FAST_OPTIONS), tmp_path)
    assert "No cell is missing" in page.text["findings"]
    assert "gaps" not in page.sections


@pytest.mark.parametrize("kind", ["sample_weight", "survey_weight"])
def test_row_counts_and_labels_match_weighting(kind, tmp_path):
    weights, table = np.arange(len(NARROW_TABLE)) % 4, NARROW_TABLE[["age", "pressure"]]
    result = mp.fit(mp.Mixture(2), table, **{kind: weights}, **FAST_OPTIONS)
    page, is_survey = Page(result, tmp_path), kind == "survey_weight"
    # A survey weight does not repeat its row, and a weight of 0 excludes it.
    row_counts = (weights > 0).astype(int) if is_survey else weights
    assert f"Cluster 0 {row_counts[result.labels == 0].sum()} rows" in page.text["findings"]
    assert ("pseudo-likelihood" in page.text["data"]) == is_survey
    assert all(weights[int(row)] for row in list(page.get_rows("certainty"))[2:])


def test_report_describes_slopes_and_odds_ratios(tmp_path):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=len(TRUE_LABELS))
    table = pd.DataFrame(
        {name: 5 * TRUE_LABELS + shared + rng.normal(0, 0.5, len(TRUE_LABELS)) for name in "ab"}
    )
    table["b"] = table["b"].mask(table["b"] + rng.normal(size=len(TRUE_LABELS)) < -0.5)
    spec = mp.Mixture(2, "self-masking", covariates=["age"])
    result = mp.fit(spec, table.assign(age=TABLE["age"]), **FAST_OPTIONS)
    page = Page(result, tmp_path)
    assert "low values of 'b' are more likely to be missing" in page.text["findings"]
    assert "The probability of being missing, against the value" in page.figures
    odds_ratio = np.exp(result.params["coefficients"].sel(term="age", cluster=1).item())
    assert parse_numbers(page.get_rows("covariates")["age"])[:1] == pytest.approx(
        [odds_ratio], abs=0.005
    )


def test_input_error_preserves_existing_report(fit, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(mp.InputError):
        fit.report(path, outcomes=[1, 2, 3])
    with pytest.raises(mp.InputError, match="not DataFrame"):
        mp.report(TABLE, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_format_percent_never_rounds_to_0_or_100():
    assert [format_percent(x) for x in (0, 0.001, 0.999, 1)] == [
        "0%",
        "under 1%",
        "over 99%",
        "100%",
    ]


def test_ignorable_columns_are_reported_as_uninformative(tmp_path):
    page = Page(
        mp.fit(mp.Mixture(2, ignorable=["pressure", "stage"]), NARROW_TABLE, **FAST_OPTIONS),
        tmp_path,
    )
    assert "say nothing about a row's cluster" in page.text["findings"]
    assert "Missing values in pressure, stage were declared ignorable" in page.text["gaps"]
    assert [row[2] for row in page.get_rows("data").values()] == ["", "ignorable", "ignorable"]


@pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
def test_failed_checks_come_first_and_further_analyses_have_sections(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(sigma=2, size=(200, 2)), columns=["a", "<b>"])
    table["a"] = table["a"].mask(table.index % 5 == 0)
    result = mp.fit(mp.Mixture(2, structure="basic"), table, **FAST_OPTIONS)
    stability = mp.compute_stability(result, n_bootstrap=2).assign(jaccard=[0.9, 0.4])
    options = {
        "regressions": mp.regress_outcome(result, pd.Series(rng.normal(size=200), name="<i>")),
        "lrt": mp.run_bootstrap_lrt(result, n_clusters=[1, 2], n_bootstrap=3, seed=0),
        "delta": mp.run_delta_analysis(result, "a", [-1, 1], n_imputations=5),
    }
    page = Page(result, tmp_path, stability=stability, **options)
    n_failed = mp.check(result).table["flagged"].sum()
    opening = f"Findings Cautions about the model The model fails {n_failed} of "
    assert page.text["findings"].startswith(opening)
    assert "Cluster 1 often dissolves" in page.text["findings"]
    assert page.get_rows("comparison")["1 against 2"][-1] == "0.250"
    assert "Linear regression for '<i>'" in page.text["outcomes"]
    assert "The tipping point" in page.figures
    assert not re.search("<b>|<i>", page.html)
    with pytest.raises(mp.InputError, match=r"lrt takes what mp\.run_bootstrap_lrt returns"):
        result.report(tmp_path / "other.html", lrt=stability)
