apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - name: TILTYARD_ADMIN_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_ADMIN_KEY}}
          # Chats go on while NATS is down, so /readyz must not take every gateway out of the Service.
          readinessProbe: {httpGet: {path: /healthz, port: http}}
