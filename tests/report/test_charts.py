from itertools import pairwise

import pytest

from fedspim.report.charts import BLUE, Curve, Panel, Style, draw_panels


def create_panel(x, y, title="", y_label="Rate (bit/s/Hz)", **options):
    return Panel(title, "Symbols", y_label, [Curve("The model", x, y, Style(BLUE))], **options)


PANELS_BY_CASE = {
    "wide_labels": [create_panel([0, 115_000], [-0.0001, -0.0002])],
    "multiplier": [create_panel([0, 1], [1e9, 5e9]), create_panel([16, 256], [0, 1], x_scale="log2")],
    "minor_labels": [
        create_panel([1, 50], [2e3, 6e3], "(a) Title", x_scale="integer", y_scale="log"),
        create_panel([2e4, 5e4], [0, 1], "(b) Title", y_label="", x_scale="log"),
        create_panel([1e3, 1e9], [1e3, 1e9], "(c) Title", x_scale="log", y_scale="log"),
    ],
}


@pytest.mark.parametrize("case", PANELS_BY_CASE)
def test_labels_are_neither_clipped_nor_overlapping(case):
    with draw_panels(PANELS_BY_CASE[case]) as figure:
        figure.draw_without_rendering()
        boxes = [axes.get_tightbbox() for axes in figure.axes]
        legend_box = figure.legends[0].get_window_extent()
        for axes, box in zip(figure.axes, boxes, strict=True):
            assert figure.bbox.contains(*box.min)
            assert figure.bbox.contains(*box.max)
            assert box.y0 > legend_box.y1
            if axes.get_ylabel():
                label_box = axes.yaxis.label.get_window_extent()
                assert not any(
                    label_box.overlaps(tick.get_window_extent()) for tick in axes.get_yticklabels(minor=True)
                )
                assert not any(label_box.overlaps(tick.get_window_extent()) for tick in axes.get_yticklabels()[1:-1])
        assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
