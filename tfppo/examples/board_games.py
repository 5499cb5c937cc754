"""Opponents for PettingZoo's board games. Each picks at random among its best moves."""

import functools
from collections.abc import Mapping

import numpy as np

Observation = Mapping[str, np.ndarray]

_LINES = (0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
#: A Connect Four board as bits: seven to a column, from the bottom up, with the top one unused.
_CELLS = 1 << (7 * np.arange(7) + np.arange(6)[::-1, None]).ravel()
_BOARD, _BOTTOM = int(_CELLS.sum()), int(_CELLS[-7:].sum())


def perfect_tictactoe(observation: Observation, mask: np.ndarray, rng: np.random.Generator) -> int:
    """Never loses classic/tictactoe-v3."""
    own, other = (1 << np.arange(9)) @ observation["observation"].reshape(9, 2)
    moves = np.flatnonzero(mask).tolist()
    return _best(moves, [-_value(int(other), int(own) | 1 << move) for move in moves], rng)


@functools.cache
def _value(mover: int, waiting: int) -> int:
    """Of a position to the side that moves next: 1, 0 or −1."""
    if any(waiting & line == line for line in _LINES):
        return -1
    free = (1 << cell for cell in range(9) if not (mover | waiting) >> cell & 1)
    return max((-_value(waiting, mover | cell) for cell in free), default=0)


def two_moves_ahead(observation: Observation, mask: np.ndarray, rng: np.random.Generator) -> int:
    """Searches its move and the reply in classic/connect_four-v3: wins, or else allows no win."""
    own, other = (_CELLS @ observation["observation"].reshape(-1, 2)).tolist()
    wins, threats = _completions(own), _completions(other)
    playable = ((own | other) + _BOTTOM) & _BOARD

    def value(column: int) -> int:
        cell = playable & 0b111111 << 7 * column
        replies = (playable + cell) & _BOARD  # The cell above it takes its place.
        return 1 if cell & wins else -bool(replies & threats)

    moves = np.flatnonzero(mask).tolist()
    return _best(moves, list(map(value, moves)), rng)


def _completions(pieces: int) -> int:
    """The cells that would make four in a row."""
    cells = 0
    for step in (1, 6, 7, 8):
        ahead, behind = pieces >> step, pieces << step
        cells |= ahead & ahead >> step & (ahead >> 2 * step | behind)
        cells |= behind & behind << step & (behind << 2 * step | ahead)
    return cells


def _best(moves: list[int], values: list[int], rng: np.random.Generator) -> int:
    most = max(values)
    best = [move for move, value in zip(moves, values, strict=True) if value == most]
    return best[rng.integers(len(best))]
