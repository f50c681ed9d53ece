"""The services and their modules, in the order in which they start. They stop in the opposite order."""

from tiltyard.stages import WORKERS

# A new webhook begins at the stream's end, so the notifier starts before anything can be announced.
_NOTIFIER = {"notifier": "tiltyard_notifier.service"}
_WITH_DATABASE = {
    "deployment-manager": "tiltyard_manager.service",
    "gateway": "tiltyard_gateway.service",
    "rater": "tiltyard_rater.service",
}
# The deployer stops after every other worker, so that none of them sees its model die.
_WORKERS = sorted([*WORKERS.values(), "trainer"], key=lambda name: name != "deployer")

SERVICES = _NOTIFIER | _WITH_DATABASE | {name: f"tiltyard_{name.replace('-', '_')}.service" for name in _WORKERS}
