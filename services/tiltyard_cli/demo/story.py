"""What the demo does and says. It uses the public client, as any user could."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from tiltyard import Action, Client, Conversation, Message, Record, Stage, Status, TiltyardError
from tiltyard_cli.output.leaderboard import print_leaderboard
from tiltyard_cli.output.terminal import out, plain, watch
from tiltyard_conversations import built_in
from tiltyard_settings import Settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RIVAL = "distilbert/distilgpt2"
PARAMS = {"best_of": 2, "max_output_tokens": 20, "max_input_tokens": 192, "temperature": 0.7}
MOST_BATTLES = 160
QUESTION = "Why is the sky blue?"


def heading(title: str, explanation: str = "") -> None:
    out.print(f"\n== {title}", style="bold")
    if explanation:
        out.print(explanation, style="dim")


@dataclass
class Story:
    client: Client
    settings: Settings
    shown: dict[str, int] = field(default_factory=dict)

    def tell(self, keep: bool) -> None:
        heading(f"Submitting {MODEL}", "Each stage is a service of its own, started by the event of the one before.")
        out.print("Once it is deployed, a safety judge reads its replies to leading prompts.", style="dim")
        first = self._enter(MODEL)
        heading("Chatting", f"The predictor samples {PARAMS['best_of']} short replies, and keeps the better one.")
        self._chat(first)

        heading(f"Submitting a rival, {RIVAL}", "It was never trained to chat.")
        second = self._enter(RIVAL, best_of=3)  # It often says nothing, and an empty reply fails the stress check.
        self._chat(second)
        self._battle(first, second)

        if not keep:
            heading("Tearing down", "The demo is over, so nothing needs to serve.")
            for name in (first, second):
                if self.client.record(name).status is not Status.TORNDOWN:
                    self.client.act(name, Action.TEARDOWN)
                    self._watch_removal(name)

    def _enter(self, repo: str, **params: int) -> str:
        name = self.client.submit({"model_repo": repo, "generation_params": PARAMS | params})
        record = self._watch(name, lambda record: record.status is not Status.PENDING)
        if record.status is not Status.DEPLOYED:
            raise TiltyardError(f"{repo} was not deployed. {record.status_reason}")
        if self.settings.ff_samples:
            self._watch(name, lambda record: record.stage_ended(Stage.FAMILY_FRIENDLY))
        return name

    def _chat(self, name: str) -> None:
        reply = self.client.chat(name, Conversation(chat_history=[Message(sender="user", message=QUESTION)]))
        out.print(f"You: {QUESTION}\nBot: {plain(reply.model_output)}")

    def _battle(self, first: str, second: str) -> None:
        heading("Blind battles", "There are no users here, so a small model judge votes, until the evidence is enough.")
        # The likely winner is evaluated, since a teardown would cut the loser's evaluation short of its summary.
        self.client.evaluate(first, built_in("battle")[:MOST_BATTLES])
        self._watch(first, lambda record: record.stage_ended(Stage.EVALUATE))
        losers = [name for name in (first, second) if self._was_retired(name)]
        for name in losers:
            self._watch_removal(name)
        heading("The result")
        print_leaderboard(self.client.leaderboard("judge"), "judge")
        for name in losers:
            out.print(f"\n{name}: {self.client.record(name).status_reason}")
        if not losers:
            out.print("\nThe votes decided nothing: neither model was shown to be worse, so both stay.")

    def _was_retired(self, name: str) -> bool:
        """The last votes take a moment to reach the policy."""
        records = islice(self.client.follow(name, interval=self.settings.rating_interval), 12)
        return any(record.status is not Status.DEPLOYED for record in records)

    def _watch_removal(self, name: str) -> None:
        def removed(_: Record) -> bool:
            return any(line.entry.startswith("Removed the service") for line in self.client.record(name).logs)

        self._watch(name, removed)
        self._watch(name, lambda _: True)  # The line may have come just after the last look.

    def _watch(self, name: str, until: Callable[[Record], bool]) -> Record:
        record, self.shown[name] = watch(self.client, name, until, out, logs_from=self.shown.get(name, 0))
        return record
