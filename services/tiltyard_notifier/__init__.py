"""Posts deployments, failures, retirements, proposals and promotions to the operator's webhooks."""
