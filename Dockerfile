# Targets: control-plane (no torch), workers (torch on a CPU), and gpu (torch on CUDA, and vLLM).
FROM python:3.11.13-slim-bookworm AS base
ENV PATH=/opt/tiltyard/bin:$PATH VIRTUAL_ENV=/opt/tiltyard PYTHONUNBUFFERED=1

FROM base AS build
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_CONSTRAINT=/source/constraints.txt
RUN pip install --no-cache-dir "uv>=0.9,<1" && uv venv /opt/tiltyard
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN uv pip install --group control-plane

FROM build AS wheel
COPY . .
RUN uv build --wheel --out-dir /wheel

FROM wheel AS build-control-plane
RUN uv pip install --no-deps /wheel/*.whl

FROM build AS build-workers
RUN uv pip install --torch-backend cpu --requirements pyproject.toml
COPY --from=wheel /wheel /wheel
RUN uv pip install --no-deps /wheel/*.whl

FROM build AS build-gpu
RUN uv pip install --requirements pyproject.toml
# vLLM pins its own torch and transformers.
RUN uv venv /opt/vllm && env -u UV_CONSTRAINT uv pip install --python /opt/vllm vllm==0.35.0
COPY --from=wheel /wheel /wheel
RUN uv pip install --no-deps /wheel/*.whl

FROM base AS runtime
# A named volume takes its owner from the folder that it covers.
RUN useradd --uid 2000 --gid 0 --home-dir /data tiltyard && install -d -o 2000 -g 0 /data /cache /staging
ENV HOME=/data TILTYARD_HOME=/data/home TILTYARD_CACHE_DIR=/cache NUMBA_CACHE_DIR=/cache/numba
USER 2000:0
WORKDIR /data
ENTRYPOINT ["tiltyard"]

FROM runtime AS gpu
USER 0
# Triton, which vLLM uses, compiles at run time.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY --from=build-gpu /opt /opt
ENV PATH=$PATH:/opt/vllm/bin
USER 2000:0

FROM runtime AS control-plane
COPY --from=build-control-plane /opt/tiltyard /opt/tiltyard

FROM runtime AS workers
COPY --from=build-workers /opt/tiltyard /opt/tiltyard
