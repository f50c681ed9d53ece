"""The HTTP headers that only the gateway and its workers exchange."""

FAULT_HEADER = "Tiltyard-Fault"
"""The gateway sets it to `model` on the errors that are the model's, and to `starting` or `busy` on those that pass."""


TIMEOUT_HEADER = "Tiltyard-Timeout"
"""The gateway keeps the time, so that a silent gateway can be told from a silent model."""


REPLICA_HEADER = "Tiltyard-Replica"


BACKGROUND_HEADER = "Tiltyard-Background"
