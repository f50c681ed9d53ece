"""A model without its weights, and how a checkpoint's tensors become its parameters, by transformers' own rules."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from tiltyard_quantizer.tensor_files.headers import Header


def _to_meta(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> Any:
    return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), requires_grad=False)


class Skeleton:
    def __init__(self, config: Any, *, runnable: bool = False) -> None:
        """A runnable one has real buffers, such as rotary frequencies, which no checkpoint holds."""
        hook = torch.nn.modules.module.register_module_parameter_registration_hook(_to_meta)
        with hook, torch.device("cpu" if runnable else "meta"):
            self.model: Any = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
        self.state: dict[str, torch.Tensor] = self.model.eval().state_dict(keep_vars=True)
        rules = get_model_conversion_mapping(self.model)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]

    def sources(self, names: Iterable[str]) -> dict[str, list[str]]:
        """For each parameter, the checkpoint's tensors that make it: one, or one for each expert."""
        found = defaultdict(list)
        for name in sorted(names, key=transformers.core_model_loading.dot_natural_key):
            if (parameter := self._rename(name)[0]) in self.state:
                found[parameter].append(name)
        return dict(found)

    def assemble(self, parameter: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The parameter, from its sources in their order. A fused tensor yields its siblings too."""
        patterns = {name: self._rename(name)[1] for name in tensors}
        if (first := next(iter(patterns.values()))) is None:
            return {parameter: next(iter(tensors.values()))}
        converter: Any = deepcopy(next(rule for rule in self._converters if first in rule.source_patterns))
        for name, tensor in tensors.items():
            converter.add_tensor(parameter, name, patterns[name], tensor)
        made = converter.convert(parameter, model=self.model, config=self.model.config)
        return {name: value[0] if isinstance(value, list) else value for name, value in made.items()}

    def outline(self, parameter: str, names: list[str], header: Header) -> dict[str, torch.Tensor]:
        """What `assemble` would give, as shapes alone."""
        return self.assemble(parameter, {name: torch.empty(header[name].shape, device="meta") for name in names})

    def _rename(self, name: str) -> tuple[str, str | None]:
        prefix = self.model.base_model_prefix
        renamed = rename_source_key(name, self._renamings, self._converters, prefix, self.state)
        return (name, None) if renamed[0] not in self.state and name in self.state else renamed
