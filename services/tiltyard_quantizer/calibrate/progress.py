"""How far a calibration is, for a process without torch."""

from typing import NamedTuple


class Progress(NamedTuple):
    device: str
    calibrated: int
    possible: int
    """How many of the matrices are layers of their own."""
    finished: bool = False
    obstacle: str | None = None
    """Why the model could not be run to its end."""

    def describe_shortfall(self, matrices: int) -> str | None:
        if self.calibrated == matrices:
            return None
        reason = "the model does not run them as layers of their own, as with a mixture's experts"
        if self.obstacle:
            reason = f"this architecture cannot be run a layer at a time ({self.obstacle})"
        return f"{matrices - self.calibrated} of its {matrices} matrices are rounded without calibration: {reason}."
