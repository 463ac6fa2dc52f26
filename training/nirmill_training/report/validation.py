"""The report of ``validate``: advice, tests and a control chart for each target."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirmill_agent.model import Model
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.review import Finding
from nirmill_training.report.page import BLUE, INK, ORANGE, image, panels, render


def validation_report(
    model: Model, data: Dataset, findings: Sequence[Finding], comparisons: Sequence[str]
) -> str:
    return render(
        "validation.html",
        f"Validation of {model.name}",
        model.id,
        data=data,
        comparisons=comparisons,
        findings=[(finding, _chart(finding)) for finding in findings],
    )


@image
def _chart(finding: Finding) -> Figure:
    page, (chart, scatter) = panels(2, 3.4)
    errors, sep = finding.nir - finding.lab, finding.check.expected
    # A typo would flatten the chart, so it is drawn at the edge.
    edge = 1.2 * max(3 * sep, np.abs(errors[~finding.is_left_out]).max())
    errors = np.clip(errors, -edge, edge)
    order = np.arange(1, len(errors) + 1)
    for multiple, style in ((0, "-"), (2, ":"), (3, "--")):
        for side in (-1, 1):
            chart.axhline(side * multiple * sep, color=INK, linestyle=style, linewidth=0.8)
    chart.plot(order, errors, "o-", color=BLUE, markersize=3, linewidth=0.7)
    alarms = list(finding.alarms)
    chart.plot(order[alarms], errors[alarms], "D", color=ORANGE, markersize=6)
    chart.xaxis.set_major_locator(MaxNLocator(integer=True))
    chart.set(title="Control chart", xlabel="Sample, in the order scanned", ylabel="NIR − lab")
    lab, nir = finding.lab[~finding.is_left_out], finding.nir[~finding.is_left_out]
    ends = [lab.min(), lab.max()]
    scatter.plot(ends, ends, color=INK, linewidth=0.8)
    scatter.plot(lab, nir, "o", color=BLUE, markersize=3.5)
    scatter.set(title="Predicted against lab", xlabel=f"Lab {finding.target}", ylabel="NIR")
    return page
