"""Linear discriminants. Each function fits a whole path of settings at the cost of one.

``points`` are (scans, features), and ``classes`` numbers them from 0 with no number missing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.graph import Affine, Signal

#: Added to each within-class variance, as shares of the sum of those variances.
RIDGES = 10.0 ** np.arange(-8, 0.1, 1)
MAX_COMPONENTS = 30
# The ridge of the space in which subclasses are sought.
_CLUSTERING_RIDGE = 0.01
# Ward's method needs memory for every pair of rows.
_MOST_CLUSTERED = 1500
# The logarithm of a share of zero, kept finite so that it can be added to.
_ABSENT = -1e30


@dataclass(frozen=True)
class Discriminant:
    """A class's score is the log of the summed exponentials of its subclasses' linear scores.

    Attributes
    ----------
    weights, bias : (features, subclasses) and (subclasses,)
    owners : the class of each subclass, ascending
    """

    weights: Floats
    bias: Floats
    owners: Indices

    def after(self, centre: Floats, axes: Floats) -> Discriminant:
        """Return the same scores as a function of spectra whose points are on these axes."""
        weights = axes @ self.weights
        return replace(self, weights=weights, bias=self.bias - centre @ weights)

    def scores(self, points: Floats) -> Floats:
        starts = np.unique(self.owners, return_index=True)[1]
        return np.logaddexp.reduceat(points @ self.weights + self.bias, starts, axis=1)

    def to_graph(self, signal: Signal) -> Affine:
        linear, graph = signal.project(self.weights, self.bias), signal.graph
        _, starts, sizes = np.unique(self.owners, return_index=True, return_counts=True)
        if sizes.max() == 1:
            return linear
        # Each class gets a row of equal length, padded with subclasses that count for nothing.
        is_real = np.arange(sizes.max()) < sizes[:, None]
        columns = (starts[:, None] + np.arange(sizes.max()) * is_real).astype(np.int64)
        rows = graph.op("Gather", linear.emit(), columns, axis=1)
        padded = graph.op("Add", rows, np.where(is_real, 0, _ABSENT))
        summed = graph.op("ReduceLogSumExp", padded, axes=[2], keepdims=0)
        return Affine.of(graph, summed, len(sizes))


def class_means(points: Floats, classes: Indices) -> Floats:
    members = (classes == np.arange(classes.max() + 1)[:, None]).astype(np.float64)
    return np.asarray(members @ points / members.sum(axis=1, keepdims=True))


def _within_class_axes(points: Floats, classes: Indices) -> tuple[Floats, Floats, Floats]:
    """Return the class means, and the axes and variances of what they leave."""
    means = class_means(points, classes)
    left = points - means[classes]
    variances, axes = np.linalg.eigh(left.T @ left / len(left))
    # With one scan in each class nothing is left, and all directions count alike.
    return means, axes, np.maximum(variances, 1e-14 * points.var(axis=0).mean() + 1e-200)


def ridge_lda(points: Floats, classes: Indices, subclasses: Indices) -> list[Discriminant]:
    """Fit Gaussian subclasses with one covariance, for each of `RIDGES`.

    Zhu and Martinez, IEEE Trans. PAMI 28:1274. With one subclass a class, this is plain LDA.
    """
    means, axes, variances = _within_class_axes(points, subclasses)
    owners = classes[np.unique(subclasses, return_index=True)[1]]
    log_shares = np.log(np.bincount(subclasses) / np.bincount(classes)[owners])
    path = []
    for ridge in RIDGES:
        weights = axes @ ((means @ axes) / (variances + ridge * variances.sum())).T
        path.append(Discriminant(weights, log_shares - np.vecdot(weights.T, means) / 2, owners))
    return path


def discriminant_scores(points: Floats, classes: Indices, ridge: float) -> Floats:
    """Place centred points in the directions that tell the classes apart, the best first."""
    means, axes, variances = _within_class_axes(points, classes)
    whitening = axes / np.sqrt(variances + ridge * variances.sum())
    directions = np.linalg.svd(means @ whitening, full_matrices=False)[2].T
    return np.asarray(points @ whitening @ directions)


def find_subclasses(points: Floats, classes: Indices, n_clusters: int) -> Indices:
    """Split the classes where they fall into separate clusters, as batches and sessions do.

    All scans are clustered together, on their `discriminant_scores`. The subclasses are
    numbered in the order of their classes.
    """
    places = discriminant_scores(points, classes, _CLUSTERING_RIDGE)
    some = places[:: len(places) // _MOST_CLUSTERED + 1]
    centres = class_means(some, fcluster(linkage(some, "ward"), n_clusters, "maxclust") - 1)
    clusters = cdist(places, centres, "sqeuclidean").argmin(axis=1)
    return np.unique(classes * n_clusters + clusters, return_inverse=True)[1]


def pls_da(points: Floats, classes: Indices) -> list[Discriminant]:
    """Fit PLS2 to the classes' indicator columns, for 1 to `MAX_COMPONENTS` components.

    Dayal and MacGregor's kernel algorithm, J. Chemometrics 11:73. Nothing is scaled. A count that
    the data cannot hold repeats the last that they can.
    """
    indicators = np.eye(classes.max() + 1)[classes]
    centre, shares = points.mean(axis=0), indicators.mean(axis=0)
    gram, covariance = (points - centre).T @ (points - centre), (points - centre).T @ indicators
    rotations, loadings = np.zeros((2, len(centre), MAX_COMPONENTS))
    weights, path = np.zeros_like(covariance), []
    exhausted = 1e-10 * np.linalg.norm(covariance)
    for count in range(MAX_COMPONENTS):
        if np.linalg.norm(covariance) > exhausted:
            direction = np.linalg.svd(covariance, full_matrices=False)[0][:, 0]
            rotation = direction - rotations @ (direction @ loadings)
            energy = rotation @ gram @ rotation
            response = rotation @ covariance / energy
            rotations[:, count], loadings[:, count] = rotation, gram @ rotation / energy
            covariance = covariance - energy * np.outer(loadings[:, count], response)
            weights = weights + np.outer(rotation, response)
        path.append(Discriminant(weights, shares - centre @ weights, np.arange(len(shares))))
    return path
