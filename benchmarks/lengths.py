"""Ratings without the effect of length: against arena-rank's on LLMFAO, and against the truth of a simulation."""

import gzip
import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.reporting import report
from tiltyard_arena.bradley_terry import ELO
from tiltyard_arena.length_control import CellCount, LengthCell, bucket_of, fit_with_length
from tiltyard_arena.pair_counts import Outcome

SEED = 2026
RUNS = 1000
VOTES = 2000
GAP = 30
LENGTH_BIAS = 2.0
"""In log odds for each unit of the feature. A reply twice as long as an equal one then wins 66% of votes."""

# Its defaults would all but remove the control, and it needs an environment of its own.
_ARENA_RANK = """
import json, sys
import pandas as pd
from arena_rank.models.contextual_bradley_terry import ContextualBradleyTerry
from arena_rank.utils.data_utils import ContextualPairDataset

votes = pd.DataFrame(json.load(sys.stdin), columns=["model_a", "model_b", "outcome", "a", "b"])
votes["winner"] = votes.outcome.map({"win": "model_a", "loss": "model_b", "tie": "tie"})
votes["length"] = ((votes.a - votes.b) / (votes.a + votes.b)).fillna(0)
data = ContextualPairDataset.from_pandas(votes, ["length"], reweighted=False, normalize_features=False)
model = ContextualBradleyTerry(len(data.competitors), n_features=1, reg=0.0)
model.fit(data)
print(json.dumps(dict(zip(data.competitors, (model.alpha * model.params["ratings"]).tolist()))))
"""


class Vote(NamedTuple):
    left: str
    right: str
    outcome: Outcome
    left_length: int
    right_length: int


def controlled_ratings(votes: Iterable[Vote]) -> dict[str, float]:
    tallies: dict[tuple[str, str, Outcome, int], CellCount] = defaultdict(CellCount)
    for left, right, outcome, *lengths in votes:
        tallies[left, right, outcome, bucket_of(*lengths)].add(*lengths)
    fitted = fit_with_length(
        LengthCell(left, right, outcome, tally) for (left, right, outcome, _), tally in tallies.items()
    )
    assert fitted
    return {name: estimate.rating for name, estimate in fitted.estimates().items()}


def read_llmfao(folder: Path) -> list[Vote]:
    outcomes: dict[str, Outcome] = {"left": "win", "right": "loss", "tie": "tie"}
    with gzip.open(folder / "llmfao_battles.jsonl.gz", "rt") as lines:
        return [
            Vote(pair["left"], pair["right"], outcomes[winner], len(pair["left_reply"]), len(pair["right_reply"]))
            for pair in map(json.loads, lines)
            for winner in pair["winners"]
        ]


def wordy_against_better(rng: np.random.Generator) -> list[Vote]:
    """The worse model's replies are half as long again. Both vary widely in length, so they overlap."""
    wordy, better = (np.ceil(rng.lognormal(np.log(median), 0.6, VOTES)).astype(int) for median in (450, 300))
    wins = rng.random(VOTES) < expit(-GAP / ELO + LENGTH_BIAS * (wordy - better) / (wordy + better))
    rows = zip(wins.tolist(), wordy.tolist(), better.tolist(), strict=True)
    return [Vote("wordy", "better", "win" if won else "loss", left, right) for won, left, right in rows]


def main() -> None:
    folder, python = os.environ.get("OUTSIDE_TEST_DATA"), os.environ.get("ARENA_RANK_PYTHON")
    if folder and python:
        _compare_with_arena_rank(read_llmfao(Path(folder)), python)
    else:
        print("OUTSIDE_TEST_DATA or ARENA_RANK_PYTHON is not set, so the comparison with arena-rank is skipped.")
    rng = np.random.default_rng(SEED)
    fooled, gaps = [], []
    for _ in range(RUNS):
        votes = wordy_against_better(rng)
        fooled.append(2 * sum(vote.outcome == "win" for vote in votes) > VOTES)
        ratings = controlled_ratings(votes)
        gaps.append(ratings["better"] - ratings["wordy"])
    print(f"Seed {SEED}, and {RUNS} runs of {VOTES:,} votes on a model that is {GAP} Elo worse but writes more.")
    report("It leads in the votes", f"{np.mean(fooled):.1%}")
    right = np.mean(np.array(gaps) > 0)
    report(
        "With the control it is behind",
        f"{right:.1%}, by {np.mean(gaps):.1f} Elo on average",
        "99%",
        bool(right >= 0.99),
    )


def _compare_with_arena_rank(votes: list[Vote], python: str) -> None:
    peer = subprocess.run(
        [python, "-c", _ARENA_RANK], input=json.dumps(votes), stdout=subprocess.PIPE, text=True, check=True
    )
    theirs, ours = json.loads(peer.stdout), controlled_ratings(votes)
    worst = float(np.ptp([ours[name] - theirs[name] for name in ours]))
    what = f"Largest error in a difference against arena-rank, over {len(ours)} models and {len(votes):,} votes"
    report(what, f"{worst:.2f} Elo", "2", worst <= 2)
