"""The quantizer's torch work, for a child process. One child does it all, since importing torch takes seconds."""

from tiltyard_quantizer.preflight.inspection import inspect
from tiltyard_quantizer.quantize.damage import measure_damage
from tiltyard_quantizer.source.conversion import merge_shard, unpickle
from tiltyard_quantizer.source.lora import plan_merge


class Workshop:
    inspect = staticmethod(inspect)
    unpickle = staticmethod(unpickle)
    plan_merge = staticmethod(plan_merge)  # It runs the adapter's own regular expressions, which may never end.
    merge_shard = staticmethod(merge_shard)
    measure_damage = staticmethod(measure_damage)
