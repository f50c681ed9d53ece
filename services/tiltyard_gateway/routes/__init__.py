"""The routes, one module for each subject. Success is always 200, and an error is JSON with `detail`."""
