apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          resources: {requests: {ephemeral-storage: 64Gi}}  # The download cache, up to TILTYARD_CACHE_LIMIT_GB.
