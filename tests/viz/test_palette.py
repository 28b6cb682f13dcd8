"""Colours as they look without red, green or blue cones (Machado, Oliveira and Fernandes 2009)."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from pgmlang.viz import palette

convert = pytest.importorskip("colorspacious", reason="needs colorspacious, from the dev extra").cspace_convert


def least_distance(colours):
    """In CAM02-UCS, where black and white are 100 apart."""
    views = [rgb := np.array([to_rgb(own) for own in colours])]
    for kind in ("protanomaly", "deuteranomaly", "tritanomaly"):
        views.append(convert(rgb, {"name": "sRGB1+CVD", "cvd_type": kind, "severity": 100}, "sRGB1").clip(0, 1))
    return min(np.linalg.norm(a - b) for view in views for a, b in combinations(convert(view, "sRGB1", "CAM02-UCS"), 2))


@pytest.mark.parametrize("name", ["SERIES", "STATES", "MARKS", "BINARY"])
def test_colours_that_alone_tell_things_apart_stay_apart(name):
    assert least_distance(getattr(palette, name)) > 20


def test_the_simulation_confuses_red_with_green():
    assert least_distance(["#D62728", "#2CA02C"]) < 10
