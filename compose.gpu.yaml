# docker compose -f compose.yaml -f compose.gpu.yaml up --wait
x-gpu: &gpu
  build: {context: ., target: gpu}
  shm_size: 2gb
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  deployer: *gpu
  quantizer: *gpu
  ff-scorer: *gpu
  referee: *gpu
  trainer: *gpu
