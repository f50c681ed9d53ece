"""A model without its weights, and how a checkpoint's tensors become its parameters, by transformers' own rules."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

from tiltyard_quantizer.tensor_files.headers import Header


class _MappedName(NamedTuple):
    parameter: str
    converter_pattern: str | None
    """The pattern of the converter that takes the tensor, or None if the tensor is the parameter as it stands."""


def _to_meta(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> Any:
    return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), requires_grad=False)


class MetaModel:
    """A model whose parameters are on torch's meta device, where they have shapes and take no memory."""

    def __init__(self, config: Any, *, runnable: bool = False) -> None:
        """A runnable model has real buffers, such as rotary frequencies, which no checkpoint holds."""
        hook = torch.nn.modules.module.register_module_parameter_registration_hook(_to_meta)
        with hook, torch.device("cpu" if runnable else "meta"):
            self.model: Any = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
        self.state: dict[str, torch.Tensor] = self.model.eval().state_dict(keep_vars=True)
        rules = get_model_conversion_mapping(self.model)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]

    def group_by_parameter(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Group a checkpoint's tensors by the parameter that they make: one tensor, or one for each expert."""
        groups = defaultdict(list)
        for name in sorted(names, key=dot_natural_key):
            parameter = self._match(name).parameter
            if parameter in self.state:
                groups[parameter].append(name)
        return dict(groups)

    def assemble(self, parameter: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Make a parameter from its group of tensors, in their order. A fused tensor yields its siblings too."""
        patterns = {name: self._match(name).converter_pattern for name in tensors}
        first = next(iter(tensors))
        if patterns[first] is None:
            return {parameter: tensors[first]}
        converter: Any = deepcopy(next(rule for rule in self._converters if patterns[first] in rule.source_patterns))
        for name, tensor in tensors.items():
            converter.add_tensor(parameter, name, patterns[name], tensor)
        converted = converter.convert(parameter, model=self.model, config=self.model.config)
        return {name: value[0] if isinstance(value, list) else value for name, value in converted.items()}

    def assemble_shapes(self, parameter: str, names: list[str], header: Header) -> dict[str, torch.Tensor]:
        """Run `assemble` on meta tensors, to learn its result's names and shapes without reading a weight."""
        return self.assemble(parameter, {name: torch.empty(header[name].shape, device="meta") for name in names})

    def takes_as_stored(self, name: str) -> bool:
        """Whether a checkpoint's tensor is a parameter as it stands, and is not split, joined or reordered."""
        return self._match(name).converter_pattern is None

    def _match(self, name: str) -> _MappedName:
        prefix = self.model.base_model_prefix
        match = _MappedName(*rename_source_key(name, self._renamings, self._converters, prefix, self.state))
        if match.parameter not in self.state and name in self.state:
            return _MappedName(name, None)
        return match
