"""Scoring clusterings against the true labels."""

from sklearn.metrics import adjusted_rand_score


def score_labelings(labelings, true_labels, **keys):
    """One record for each method, with its adjusted Rand index."""
    return [
        {**keys, "method": method, "ARI": adjusted_rand_score(true_labels, labels)}
        for method, labels in labelings.items()
    ]


def mean_scores(records, by):
    """Mean ARI with a column for each method, and the largest standard error of each row."""
    groups = records.groupby([*by, "method"], sort=False)["ARI"]
    rows = records.set_index(by).index.unique()
    table = groups.mean().unstack().loc[rows, records["method"].unique()]
    table["largest s.e."] = groups.sem().unstack().max(axis=1)
    return table.map("{:.2f}".format)
