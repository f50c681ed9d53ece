"""The table by which a model on Kubernetes gets its GPUs."""

from pydantic import Field

from tiltyard.submissions import Profile
from tiltyard.validation import Input


class GpuRow(Input):
    gpu: str = Field(description="The value of the nodes' GPU label, or empty for any node with a GPU")
    count: int = Field(default=1, ge=1)
    memory_gb: float = Field(gt=0, description="Of one GPU")
    profiles: list[Profile] | None = None


GPU_TABLE = [
    GpuRow(gpu="NVIDIA-L4", memory_gb=24),
    GpuRow(gpu="NVIDIA-L40S", memory_gb=48),
    *(GpuRow(gpu="NVIDIA-H100-80GB-HBM3", count=count, memory_gb=80) for count in (1, 2, 4, 8)),
]
