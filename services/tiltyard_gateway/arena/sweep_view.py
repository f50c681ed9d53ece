"""A sweep as its owner sees it: its round, its variants, and the time that it still needs."""

import math

from tiltyard.sweeps import Sweep, Variant
from tiltyard_arena.halving import turns_left
from tiltyard_arena.sweeps import SweepState, turns_of

_SECONDS_A_DAY = 86_400


def describe_sweep(name: str, state: SweepState, *, is_paused: bool) -> Sweep:
    winner = _winner(state)
    surviving = [*state.best_first, *state.starting, *state.waiting]
    ids = {record.submission_id for record in surviving}
    others = [record for record in state.variants if record.submission_id not in ids]
    others.sort(key=lambda record: (record.submission_id == winner, record.serving, record.status_since), reverse=True)
    started = min(record.timestamp for record in state.variants)
    turns = sum(map(turns_of, state.variants))
    left = 0 if state.basis == "judge" else math.ceil(turns_left(state.rounds, len(surviving), state.mean_turns))
    days = (state.now - started).total_seconds() / _SECONDS_A_DAY
    days_left = left * days / turns if turns and left else None
    return Sweep(
        name=name,
        arena=state.variants[0].arena,
        started=started,
        basis=state.basis,
        round=state.round.number if state.round else len(state.rounds),
        rounds=len(state.rounds),
        turns=turns,
        turns_left=left,
        days_left=days_left,
        winner=winner,
        judge_failure=state.judge_failure if state.round and state.basis == "judge" else None,
        summary=_summary(state, winner, left, days_left, is_paused),
        variants=[
            Variant(
                submission_id=record.submission_id,
                model_name=record.model_name,
                status=record.status,
                is_surviving=record.submission_id in ids,
                turns=turns_of(record),
                standing=state.describe_standing(record),
            )
            for record in (*surviving, *others)
        ],
    )


def _winner(state: SweepState) -> str | None:
    if not state.is_over:
        return None
    recorded = [record for record in state.variants if record.picked]
    # The last survivor is about to be recorded. One that took the title in its first run was never dropped.
    crowned = [record for record in state.variants if record.champion and record.run == 1]
    return next((record.submission_id for record in (*recorded, *state.survivors, *crowned)), None)


def _summary(state: SweepState, winner: str | None, left: int, days_left: float | None, is_paused: bool) -> str:
    if state.starting:
        plan = "rounds that keep " + ", ".join(str(one.keep) for one in state.rounds)
        return f"{len(state.starting)} of {len(state.variants)} variants are still starting, for {plan}."
    if state.round is None and state.waiting:
        return f"{len(state.waiting)} of {len(state.variants)} variants are waiting for a place to be served in."
    if state.round is None:
        return f"It has picked {winner}." if winner else "It is over, with no variant left to pick."
    progress = f"Round {state.round.number} of {len(state.rounds)} keeps {state.round.keep} of {len(state.survivors)}"
    if state.waiting:
        progress += f", while {len(state.waiting)} more wait for a place"
    if is_paused:
        return f"{progress}, once retirement is on again."
    if state.basis == "judge" and state.judge_failure:
        return f"{progress}, by judged battles. One has failed, and will be tried again: {state.judge_failure}"
    if state.basis == "judge":
        return f"{progress}, by judged battles."
    if days_left is None:
        patience = _duration(state.policy.sweep_patience / _SECONDS_A_DAY)
        return f"{progress}. It needs {left:,} more turns, and asks the judge if no vote comes within {patience}."
    return f"{progress}. It needs {left:,} more turns, which is about {_duration(days_left)} at its traffic so far."


def _duration(days: float) -> str:
    if days >= 2:
        return f"{days:,.0f} days"
    hours = days * 24
    return f"{hours:.0f} hours" if hours >= 2 else f"{max(math.ceil(hours * 60), 1)} min"
