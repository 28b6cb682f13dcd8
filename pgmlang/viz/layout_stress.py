"""Layout of any graph by stress majorization (Gansner, Koren and North 2004)."""

from __future__ import annotations

import numpy as np

from pgmlang.graph.arrays import Array


def by_distance(count: int, links: Array) -> Array:
    """Return points [count, 2] whose distances approximate those in the graph, in O(count³) time.

    Any two points differ by 1 or more in x or in y.
    """
    if count < 2:
        return np.zeros((count, 2))
    wanted = _distances(count, links)
    squares = wanted**2 - (wanted**2).mean(axis=0)
    values, vectors = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)
    points = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]) / 2)
    points += np.random.default_rng(0).normal(0, 0.02, points.shape)  # nodes with the same neighbours must part
    weights = (1 - np.eye(count)) / np.maximum(wanted, 1) ** 2
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(150):
        pulls = weights * wanted / np.maximum(np.hypot(*(points.T[:, :, None] - points.T[:, None])), 1e-9)
        points = inverse @ (pulls.sum(axis=1, keepdims=True) * points - pulls @ points)
    return _separate(points @ np.linalg.eigh(points.T @ points)[1][:, ::-1])


def _distances(count: int, links: Array) -> Array:
    """Return shortest-path lengths (Floyd–Warshall), with a finite distance between separate components."""
    distances = np.full((count, count), np.inf)
    distances[links[:, 0], links[:, 1]] = distances[links[:, 1], links[:, 0]] = 1
    np.fill_diagonal(distances, 0)
    for middle in range(count):
        np.minimum(distances, distances[:, middle, None] + distances[middle], out=distances)
    connected = np.isfinite(distances)
    return np.where(connected, distances, 1 + distances[connected].max() / 2)


def _separate(points: Array) -> Array:
    """Push overlapping points apart, and then scale the layout until none overlap."""
    for push in range(40):
        apart = points[:, None] - points
        gaps = np.maximum(np.abs(apart).max(axis=2), 1e-9) + np.eye(len(points)) * 1e9
        if gaps.min() > 0.97 or push == 39:
            break
        points = 1.01 * points + 0.4 * (apart * (np.maximum(1 - gaps, 0) / gaps)[..., None]).sum(axis=1)
    return (points - points.min(axis=0)) / gaps.min()
