"""Draw docs/curves.png: two curves and a pair that `--terms auto` finds in the Adult census data.

Usage: python tools/draw_curves.py PATH/TO/adult.data
"""

import sys
from pathlib import Path

import pyarrow.csv

import streamlin
from streamlin.model.means import means_of
from streamlin.reporting.charts import styled_figure
from streamlin.reporting.profiles import profile_of
from streamlin.reporting.ranking import ranked
from streamlin.reporting.term_charts import TermChart

PICTURE = Path(__file__).parents[1] / "docs" / "curves.png"
COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation", "relationship",
    "race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country", "income",
]  # fmt: skip
CURVES = ("age", "hours_per_week")
CREDIT = (
    "What three terms add to the log-odds of an income over $50,000, with 95% bands. Grey shows where the rows lie.\n"
    "Data: Adult, by Kohavi and Becker (UCI)."
)


def main(path: str) -> None:
    text = Path(path).read_bytes().replace(b", ", b",")
    data = pyarrow.csv.read_csv(pyarrow.BufferReader(text), pyarrow.csv.ReadOptions(column_names=COLUMNS))
    fitted = streamlin.fit(data, target="income", terms="auto")._fitted
    means = means_of(fitted)
    terms = [contribution.term for contribution in ranked(fitted)]
    profiles = [
        profile for term in terms for lookup in term.lookups if (profile := profile_of(fitted, means, term, lookup))
    ]
    curves = {each.axes[0].title: each for each in profiles if len(each.axes) == 1 and each.axes[0].hats}
    pair = next(each for each in profiles if len(each.axes) == 2 and any(axis.hats for axis in each.axes))
    with styled_figure((9.6, 2.9)) as figure:
        panels = figure.subfigures(1, 3, width_ratios=[1, 1, 1.5], wspace=0.04)
        for panel, profile in zip(panels, [*(curves[name] for name in CURVES), pair], strict=True):
            TermChart(fitted, profile, "log-odds", least_span=0.0).draw(panel)
        figure.supxlabel(CREDIT, fontsize=9, color="#566170")
        figure.savefig(PICTURE, dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
