"""The diagrams of the package and of notebook 01."""

from itertools import combinations
from unittest.mock import Mock

import matplotlib.pyplot as plt
import nbformat
import pytest

from vaetext.report import diagrams
from vaetext.reproduce import find_notebooks


def assert_labels_are_visible_and_disjoint(figure):
    figure.draw_without_rendering()
    extents = [text.get_window_extent() for text in figure.axes[0].texts]
    plt.close(figure)
    assert len(extents) > 5
    assert all(figure.bbox.contains(*corner) for extent in extents for corner in extent.corners())
    assert not any(first.overlaps(second) for first, second in combinations(extents, 2))


@pytest.mark.parametrize("dialogue", [False, True])
def test_penalty_diagram_labels(dialogue):
    assert_labels_are_visible_and_disjoint(diagrams.draw_penalties(dialogue))


def test_notebook_diagram_labels():
    (path,) = find_notebooks(["01"])
    lab = Mock()
    for cell in nbformat.read(path, 4).cells:
        if "diagram" in cell.metadata.get("tags", ()):
            exec(cell.source, vars(diagrams) | {"lab": lab})
    assert lab.figure.call_count == 3
    for call in lab.figure.call_args_list:
        assert_labels_are_visible_and_disjoint(call.args[0])
