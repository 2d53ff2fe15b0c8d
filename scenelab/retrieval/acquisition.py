"""Choose the images whose labels would teach the most: uncertainty-weighted kernel coverage.

An image is covered by its most similar labelled image, to the degree `exp(-distance² / bandwidth)`.
Each pick greedily maximises the coverage that it adds, summed over the candidates with their
weights. With equal weights, the picks are the centres of dense regions that have no label, as with
k-means. With the classifier's uncertainty as the weights, they are typical of what it gets wrong.
"""

import heapq

import numpy as np

from scenelab.retrieval.embeddings import EmbeddingTable

# The kernel matrix has the square of the number of candidates, so picks are made in rounds, each
# from a weighted random sample of them.
MAX_PICKS_PER_ROUND = 256
CANDIDATES_PER_PICK = 8
MIN_CANDIDATE_COUNT = 1000
MAX_COVERING_COUNT = 2048  # Earlier labels count only through the classifier's uncertainty.


def select_covering_rows(
    table: EmbeddingTable,
    candidate_rows: np.ndarray,
    weights: np.ndarray,
    labelled_rows: np.ndarray,
    count: int,
) -> list[int]:
    """Return up to `count` of `candidate_rows`, the most useful first.

    Args:
        table: Holds the embeddings of all these rows.
        candidate_rows: The rows to choose from, in random order, [n].
        weights: The positive value of covering each candidate, [n].
        labelled_rows: The rows that already cover others, oldest first.
        count: The number of picks.
    """
    picks: list[int] = []
    while len(picks) < count and len(candidate_rows):
        pick_count = min(count - len(picks), MAX_PICKS_PER_ROUND, len(candidate_rows))
        sample_size = max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_PICK * pick_count)
        sample, sample_weights = draw_priority_sample(weights, sample_size)
        covering_rows = np.array([*labelled_rows, *picks][-MAX_COVERING_COUNT:], int)
        positions = maximize_coverage(
            table.get_embeddings(candidate_rows[sample]),
            sample_weights,
            table.get_embeddings(covering_rows),
            pick_count,
        )
        chosen = sample[positions]
        picks += candidate_rows[chosen].tolist()
        candidate_rows, weights = np.delete(candidate_rows, chosen), np.delete(weights, chosen)
    return picks


def draw_priority_sample(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample items in proportion to their `weights` [n], using only their random order.

    Returns:
        Up to `size` indices, and new weights with which a sum over them estimates that over all n.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights * len(weights) / np.arange(1, len(weights) + 1)
    order = np.argsort(-priorities, kind="stable")
    return order[:size], np.maximum(weights[order[:size]], priorities[order[size]])


def maximize_coverage(
    candidates: np.ndarray, weights: np.ndarray, covering: np.ndarray, count: int
) -> list[int]:
    """Return the indices of `count` greedy picks among `candidates`.

    Args:
        candidates: Unit vectors [n, E], with n at least `count`.
        weights: The value of covering each candidate, [n].
        covering: The unit vectors [labelled, E] that are already chosen.
        count: The number of picks.
    """
    cosines = candidates @ candidates.T
    # For unit vectors, this makes the bandwidth the candidates' mean squared distance.
    scale = 1 / max(1 - float(cosines.mean()), 1e-4)
    kernel = np.exp(scale * (cosines - 1))
    coverage = np.exp(scale * ((candidates @ covering.T).max(1, initial=-np.inf) - 1))
    weights = weights.astype(np.float32)

    # A gain never grows, so a stale one is an upper bound, and only the highest need updating.
    gains = np.maximum(kernel - coverage, 0) @ weights
    queue = [(-gain, index) for index, gain in enumerate(gains.tolist())]
    heapq.heapify(queue)
    picks: list[int] = []
    while len(picks) < count:
        _, index = heapq.heappop(queue)
        gain = float(np.maximum(kernel[index] - coverage, 0) @ weights)
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        else:
            picks.append(index)
            coverage = np.maximum(coverage, kernel[index])
    return picks
