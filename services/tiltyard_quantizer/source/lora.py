"""Plans the merge of a LoRA adapter into its base, from their headers. It follows what PEFT computes at run time."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_hub import Snapshot
from tiltyard_quantizer.preflight.model_info import Anatomy
from tiltyard_quantizer.tensor_files.headers import Entry, Header

_UNMERGEABLE = (
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "lora_bias",
    "use_qalora",
    "arrow_config",
    "use_bdlora",
)
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_KEY = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)\."
    r"(?:(?P<piece>lora_A|lora_B|lora_embedding_A|lora_embedding_B|lora_magnitude_vector)(?:\.default)?(?:\.weight)?"
    r"|(?:base_layer\.|modules_to_save\.(?:default\.)?)?(?P<leaf>weight|bias))"
)


@dataclass(frozen=True)
class Adapter:
    snapshot: Snapshot
    weights: str
    config: dict[str, Any]


@dataclass(frozen=True)
class Change:
    """One tensor of the merged model. All names but `origin` are the adapter's."""

    origin: str
    """The base's tensor from which it starts, unless the adapter has a whole `replacement`."""
    replacement: str | None = None
    factors: tuple[str, str] | None = None
    scale: float = 1.0
    transposed: bool = False
    magnitude: str | None = None


@dataclass
class Merge:
    changes: dict[str, Change] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    unties: bool = False

    def applied_to(self, header: Header) -> Header:
        """A shard's header after the merge. An untied head joins the shard of the embedding."""
        mine = {name: change for name, change in self.changes.items() if change.origin in header}
        return header | {name: Entry(header[change.origin].dtype, self.shapes[name]) for name, change in mine.items()}


def require_mergeable(config: dict[str, Any]) -> None:
    kind, start = str(config.get("peft_type", "LORA")), str(config.get("init_lora_weights")).lower()
    features = [f"with {name}" for name in _UNMERGEABLE if config.get(name)]
    features += [f"initialized by {start}, which changes its base"] * start.startswith(_CHANGES_THE_BASE)
    if kind.upper() != "LORA" or features:
        what = " ".join([f"A {kind} adapter", *features[:1]])
        raise PermanentError(
            f"{what} cannot be merged here. Merge it yourself (PEFT's merge_and_unload), and submit the result."
        )


def plan_merge(config: dict[str, Any], adapter: Header, base: Header, anatomy: Anatomy) -> Merge:
    """The adapter has the model's names, or an older transformers', which are the checkpoint's."""
    names, embedding, head = (
        {part.parameter: name for name, part in anatomy.parts.items()},
        anatomy.embedding,
        anatomy.head,
    )
    tied = [parameter for parameter in (embedding, head) if parameter not in names]
    origins = names | {name: name for name in base} | dict.fromkeys(tied, names.get(embedding) or names[head])
    merge = Merge()
    pieces_by_parameter = _pieces(adapter)
    for parameter, pieces in pieces_by_parameter.items():
        if (origin := origins.get(parameter)) is None:
            raise PermanentError(
                f"The adapter changes {parameter}, which its base lacks. Check base_model_name_or_path."
            )
        transposed = parameter == embedding or (origin in anatomy.parts and anatomy.parts[origin].role == "transposed")
        name = parameter if parameter in tied else origin
        merge.changes[name] = change = _change(config, parameter, origin, pieces, adapter, transposed)
        merge.shapes[name] = adapter[change.replacement].shape if change.replacement else base[origin].shape
        _require_fit(parameter, change, merge.shapes[name], adapter)
    # PEFT adapts the two uses of a tied matrix separately, unless it is told otherwise.
    if (
        tied
        and pieces_by_parameter.keys() & {embedding, head}
        and not (config.get("ensure_weight_tying") and tied[0] not in merge.changes)
    ):
        merge.unties, origin = True, origins[tied[0]]
        resized = merge.shapes.get(origin, base[origin].shape) != base[origin].shape
        merge.changes.setdefault(tied[0], Change(origin, merge.changes[origin].replacement if resized else None))
        merge.shapes.setdefault(tied[0], merge.shapes.get(origin, base[origin].shape))
    return merge


def _pieces(adapter: Header) -> dict[str, dict[str, str]]:
    pieces: dict[str, dict[str, str]] = defaultdict(dict)
    for key in adapter:
        if not (found := _KEY.fullmatch(key)):
            raise PermanentError(f"The adapter's {key} is not LoRA's. Merge it yourself, and submit the result.")
        pieces[f"{found['module']}.{found['leaf'] or 'weight'}"][(found["piece"] or "whole").rpartition("_")[2]] = key
    if not pieces:
        raise PermanentError("The adapter holds no weights. Save it again.")
    return pieces


def _change(
    config: dict[str, Any], parameter: str, origin: str, pieces: dict[str, str], adapter: Header, transposed: bool
) -> Change:
    if pieces.keys() == {"whole"}:
        return Change(origin, pieces["whole"])
    if not all(part in pieces and len(adapter[pieces[part]].shape) == 2 for part in "AB"):
        raise PermanentError(f"The adapter lacks one of the two LoRA matrices of {parameter}. Save it again.")
    module, rank = parameter.removesuffix(".weight"), adapter[pieces["A"]].shape[0]
    patterns = config.get("alpha_pattern") or {}
    alpha = next((patterns[p] for p in patterns if re.fullmatch(rf"(.*\.)?({p})", module)), config.get("lora_alpha", 8))
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return Change(origin, pieces.get("whole"), (pieces["A"], pieces["B"]), scale, transposed, pieces.get("vector"))


def _require_fit(parameter: str, change: Change, shape: tuple[int, ...], adapter: Header) -> None:
    if change.factors:
        (rank, inputs), (outputs, same_rank) = (adapter[name].shape for name in change.factors)
        if rank != same_rank or shape != ((inputs, outputs) if change.transposed else (outputs, inputs)):
            raise PermanentError(f"The adapter does not fit the shape of {parameter}. Check base_model_name_or_path.")
    if change.magnitude and change.transposed:
        raise PermanentError(
            f"A DoRA adapter on {parameter} cannot be merged here. Merge it yourself, and submit the result."
        )
