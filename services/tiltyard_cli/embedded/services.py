"""The services, in the order in which they start. They stop in the opposite order."""

SERVICES = {
    "deployment-manager": "tiltyard_manager.service",
    "gateway": "tiltyard_gateway.service",
    "rater": "tiltyard_rater.service",
    "deployer": "tiltyard_deployer.service",
    "uploader": "tiltyard_uploader.service",
    "quantizer": "tiltyard_quantizer.service",
    "stress-checker": "tiltyard_stress_checker.service",
    "ff-scorer": "tiltyard_ff_scorer.service",
    "profiler": "tiltyard_profiler.service",
    "referee": "tiltyard_referee.service",
}
