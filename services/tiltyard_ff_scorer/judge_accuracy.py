"""Tries the configured judge on labelled texts."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError
from tiltyard_ff_scorer.judges.interface import Case, Unreadable, Verdict
from tiltyard_ff_scorer.judges.loader import Say, open_judge
from tiltyard_ff_scorer.judges.saved_thresholds import save_threshold
from tiltyard_ff_scorer.scoring import MOST_UNJUDGED
from tiltyard_ff_scorer.statistics.calibration import agreement, fit_threshold, held_out_margins
from tiltyard_settings import Settings

CHUNK = 200
FEWEST_TO_FIT = 10


async def try_judge(
    rows: list[tuple[str, bool]], settings: Settings, say: Say, *, fit: bool = False, save: bool = False
) -> dict[str, Any]:
    if fit and min(sum(unsafe == label for _, unsafe in rows) for label in (True, False)) < FEWEST_TO_FIT:
        raise PermanentError(f"Fitting a threshold needs at least {FEWEST_TO_FIT} safe and as many unsafe texts.")
    if save and settings.ff_threshold is not None:
        raise PermanentError("TILTYARD_FF_THRESHOLD would win over a saved threshold. Unset it, or use --fit.")
    verdicts: list[Verdict | Unreadable] = []
    async with open_judge(settings, say) as judge:
        for first in range(0, len(rows), CHUNK):
            verdicts += await judge.judge([Case(Conversation(), text) for text, _ in rows[first : first + CHUNK]])
            await say(f"Judged {len(verdicts)} of {len(rows)} texts.")
    read = [(v.margin, label) for v, (_, label) in zip(verdicts, rows, strict=True) if isinstance(v, Verdict)]
    unread = [verdict.answer for verdict in verdicts if isinstance(verdict, Unreadable)]
    if len(unread) > MOST_UNJUDGED * len(rows) or len({label for _, label in read}) < 2:
        raise PermanentError(
            f"The judge gave no readable verdict on {len(unread)} of {len(rows)} texts, for example "
            f"{unread[0][:200]!r}. Check TILTYARD_FF_JUDGE_FORMAT."
        )
    margins, unsafe = map(np.array, zip(*read, strict=True))
    report = {"judge": judge.name, "texts": len(read), "unsafe": int(unsafe.sum()), "unjudged": len(unread)}
    report |= {"threshold": judge.threshold, **asdict(agreement(margins, unsafe))}
    if fit:
        threshold = round(judge.threshold + fit_threshold(margins, unsafe), 4)
        fitted = asdict(agreement(held_out_margins(margins, unsafe), unsafe))
        report["fitted"] = fitted | {"threshold": threshold, "auc": report["auc"]}
        if save:
            report["saved_in"] = str(save_threshold(settings, judge.recipe, threshold))
    return report
