"""How far one webhook has got in the life-cycle stream. It is kept in a bucket, so that a restart loses nothing."""

from pydantic import BaseModel


class Cursor(BaseModel, frozen=True):
    sequence: int = 0
    """Each event up to this one has been delivered, has expired, or is set aside."""
    set_aside: frozenset[int] = frozenset()
    """The sequences of events that the receiver keeps refusing."""

    def past(self, sequence: int, *, is_refused: bool) -> "Cursor":
        """It never goes back, although a second notifier may be ahead of this one."""
        set_aside = self.set_aside | {sequence} if is_refused else self.set_aside - {sequence}
        return Cursor(sequence=max(self.sequence, sequence), set_aside=set_aside)
