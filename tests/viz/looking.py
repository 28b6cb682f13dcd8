"""What a reader would see in a picture."""

from itertools import combinations
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
from matplotlib.text import Text

from pgmlang.viz.picture import _styled


def svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def drawn(picture):
    """Each text that is drawn, with its box in pixels."""
    found = []

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            found.append((text.get_text(), text.get_window_extent(renderer).padded(-0.5)))

    with _styled(), patch.object(Text, "draw", record):
        picture._figure.draw_without_rendering()
    return found


def legible(picture):
    """The texts, after checking that none leaves the page or covers another."""
    found, page = drawn(picture), picture._figure.bbox
    assert [words for words, box in found if not (page.contains(*box.min) and page.contains(*box.max))] == []
    assert [(a, b) for (a, first), (b, second) in combinations(found, 2) if first.overlaps(second)] == []
    return [words for words, _ in found]


def struck_through(picture):
    """The texts that an edge runs through."""
    (shapes,) = [artist for artist in picture._figure.artists if not isinstance(artist, Text)]
    edges = [path for path, fill in zip(shapes.get_paths(), shapes.get_facecolor(), strict=True) if not fill[3]]
    along = [piece(np.linspace(0, 1, 40)) for edge in edges for piece, _ in edge.iter_bezier()]
    points = shapes.get_transform().transform(np.concatenate(along))
    return [words for words, box in drawn(picture) if box.count_contains(points)]
