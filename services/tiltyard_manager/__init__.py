"""The deployment manager: owns each submission's record, status and log."""
