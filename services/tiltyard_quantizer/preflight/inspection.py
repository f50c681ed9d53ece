"""Preflight, from the config, the tokenizer and the headers alone. Matrices are found by structure, never by name."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from tiltyard.errors import PermanentError
from tiltyard_modeling.loader import load_config, load_tokenizer, refusing
from tiltyard_quantizer.preflight.meta_model import Skeleton
from tiltyard_quantizer.preflight.model_info import Anatomy, Part, Role
from tiltyard_quantizer.tensor_files.headers import FLOATS, Header

NARROWEST = 16
"""A layer with fewer outputs is a gate, and too small to be worth the risk."""


def inspect(folder: Path, header: Header | None) -> Anatomy:
    """Without a header, as for a pickled checkpoint before its download, the weights are not checked."""
    config = _causal_config(folder)
    with refusing("the model's configuration"):
        skeleton = Skeleton(config)
    model = skeleton.model
    _require_causal_class(config, type(model).__name__)
    tokenizer = load_tokenizer(folder)
    names = {module: name for name, module in model.named_modules()}
    return Anatomy(
        architecture=type(model).__name__,
        num_parameters=model.num_parameters(),
        # Gemma 3's text models share a tokenizer whose image token lies past their table, and is never encoded.
        tokenizer_size=1
        + max(i for token, i in tokenizer.get_vocab().items() if token != getattr(tokenizer, "image_token", None)),
        embedding_rows=model.get_input_embeddings().weight.shape[0],
        embedding=f"{names[model.get_input_embeddings()]}.weight",
        head=f"{names.get(model.get_output_embeddings(), 'lm_head')}.weight",
        linear_modules=[name for module, name in names.items() if isinstance(module, torch.nn.Linear)],
        parts=_parts(skeleton, header) if header is not None else {},
        reads_weights=_reads_weights(model),  # Last, since it takes the model apart.
    )


def _causal_config(folder: Path) -> Any:
    stated = json.loads((folder / "config.json").read_bytes())
    kind = stated.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        if stated.get("auto_map"):
            raise PermanentError(
                f"The architecture {kind!r} needs remote code, which Tiltyard never runs. "
                "Submit one that transformers has."
            )
        raise PermanentError(
            f"transformers {transformers.__version__} does not know the model_type {kind!r}. "
            "Check config.json, or upgrade transformers."
        )
    config = load_config(folder)
    if getattr(config, "is_encoder_decoder", False) or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise _not_causal((config.architectures or [kind])[0])
    return config


def _require_causal_class(config: Any, built: str) -> None:
    """transformers would readily make a causal model of a masked one or a classifier."""
    for stated in config.architectures or []:
        if (
            stated != built
            and stated in dir(transformers)
            and not stated.endswith(("ForCausalLM", "ForConditionalGeneration"))
        ):
            raise _not_causal(stated)


def _not_causal(architecture: str) -> PermanentError:
    return PermanentError(
        f"{architecture} is not a causal language model, so it cannot chat. Submit a text-generation model."
    )


def _parts(skeleton: Skeleton, header: Header) -> dict[str, Part]:
    sources, roles = skeleton.sources(header), _roles(skeleton.model)
    filled = set()
    for parameter, names in sources.items():
        for name in names:
            if header[name].dtype not in FLOATS and parameter in roles:
                raise PermanentError(
                    f"{name} is stored as {header[name].dtype}, so it is already quantized. Submit 16-bit weights."
                )
        with refusing(f"{names[0]} and its siblings, of which some may be missing"):
            made = skeleton.outline(parameter, names, header)
        for name, tensor in made.items():
            if (expected := skeleton.state[name].shape) != tensor.shape:
                raise PermanentError(
                    f"The weights for {name} have the shape {list(tensor.shape)}, "
                    f"but config.json implies {list(expected)}. Save the model and its config again, together."
                )
            filled.add(id(skeleton.state[name]))  # Tied parameters are one object.
    optional = skeleton.model._keys_to_ignore_on_load_missing or []
    missing = [name for name, tensor in skeleton.state.items() if id(tensor) not in filled]
    if missing := [name for name in missing if not any(re.search(pattern, name) for pattern in optional)]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise PermanentError(f"The checkpoint lacks {', '.join(missing[:3])}{more}. Save the whole model again.")
    return {
        name: Part(
            parameter=parameter,
            role=roles.get(parameter, "other")
            if len(header[name].shape) == 2 and name.endswith(".weight")
            else "other",
        )
        for parameter, names in sources.items()
        for name in names
    }


def _roles(model: Any) -> dict[str, Role]:
    """The matrices of the text decoder's repeated blocks, less the routers. Embeddings and the head lie outside."""
    patches: dict[str, Any] = MODULES_TO_PATCH_FOR_QUANTIZATION
    patched = {name for name, patch in patches.items() if "compressed-tensors" in patch["quantization_methods"]}
    if patched & {type(module).__name__ for module in model.modules()}:
        return {}  # For a quantized Llama 4, transformers expects other tensors than its checkpoint has.
    stacks = [module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList)]
    inside = {module for stack in stacks for module in stack.modules()} - _routers(model)
    roles: dict[str, Role] = {}
    for name, module in model.named_modules():
        if module in inside and _expert_count(module):
            roles |= {f"{name}.{own}": "expert" for own, p in module.named_parameters(recurse=False) if p.dim() == 3}
        elif module in inside and isinstance(module, Conv1D):
            roles[f"{name}.weight"] = "transposed"
        elif module in inside and isinstance(module, torch.nn.Linear) and module.out_features >= NARROWEST:
            roles[f"{name}.weight"] = "linear"
    return roles


def _reads_weights(model: Any) -> bool:
    """Does what loading a compressed model does: takes the matrices away, and initializes the rest."""
    for name, role in _roles(model).items():
        if role == "linear":
            del model.get_submodule(name.removesuffix(".weight")).weight
    try:
        for module in model.modules():
            model._init_weights(module)
    except AttributeError:
        return True
    return False


def _expert_count(module: torch.nn.Module) -> int:
    """Experts are a stack of matrices in one parameter, or a list of small networks."""
    if isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
        return len(module)
    if isinstance(module, torch.nn.modules.conv._ConvNd):
        return 0
    return next((len(p) for p in module.parameters(recurse=False) if p.dim() == 3 and min(p.shape) > 1), 0)


def _routers(model: Any) -> set[torch.nn.Module]:
    """A router sits beside the experts, and has one output for each. A shared expert beside them has several layers."""
    routers: set[torch.nn.Module] = set()
    for parent in model.modules():
        counts = {_expert_count(child) for child in parent.children()} - {0}
        for child in parent.children() if counts else ():
            linears = [module for module in child.modules() if isinstance(module, torch.nn.Linear)]
            if len(linears) == 1 and linears[0].out_features in counts:
                routers.add(linears[0])
    return routers
