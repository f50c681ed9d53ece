"""The services and their modules, in the order in which they start. They stop in the opposite order."""

from tiltyard_arena.stages import WORKERS

# A new webhook begins at the stream's end, so the notifier starts before anything can be announced.
_NOTIFIER = {"notifier": "tiltyard_notifier.service"}
# The engines and the manager stop after the gateway, which needs them while it drains.
_SERVING = {
    "deployment-manager": "tiltyard_manager.service",
    "rater": "tiltyard_rater.service",
    "deployer": "tiltyard_deployer.service",
    "gateway": "tiltyard_gateway.service",
}
# The other workers chat through the gateway, so they stop before it.
_WORKERS = [name for name in (*WORKERS.values(), "trainer") if name not in _SERVING]

SERVICES = _NOTIFIER | _SERVING | {name: f"tiltyard_{name.replace('-', '_')}.service" for name in _WORKERS}
