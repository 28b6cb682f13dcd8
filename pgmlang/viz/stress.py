"""Any graph, with distances on the page near those along its edges (Gansner, Koren and North 2004)."""

from __future__ import annotations

import numpy as np

from pgmlang.ir.arrays import Array


def by_distance(count: int, links: Array) -> Array:
    """Points [count, 2], of which any two differ by 1 or more in x or in y. It takes count³ steps."""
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
    return _parted(points @ np.linalg.eigh(points.T @ points)[1][:, ::-1])


def _distances(count: int, links: Array) -> Array:
    """Floyd and Warshall's. Parts that are not joined lie a little further apart than anything that is."""
    far = np.full((count, count), np.inf)
    far[links[:, 0], links[:, 1]] = far[links[:, 1], links[:, 0]] = 1
    np.fill_diagonal(far, 0)
    for middle in range(count):
        np.minimum(far, far[:, middle, None] + far[middle], out=far)
    joined = np.isfinite(far)
    return np.where(joined, far, 1 + far[joined].max() / 2)


def _parted(points: Array) -> Array:
    """Pushes near neighbours apart, and then enlarges the whole by what is still missing."""
    for push in range(40):
        apart = points[:, None] - points
        gaps = np.maximum(np.abs(apart).max(axis=2), 1e-9) + np.eye(len(points)) * 1e9
        if gaps.min() > 0.97 or push == 39:
            break
        points = 1.01 * points + 0.4 * (apart * (np.maximum(1 - gaps, 0) / gaps)[..., None]).sum(axis=1)
    return (points - points.min(axis=0)) / gaps.min()
