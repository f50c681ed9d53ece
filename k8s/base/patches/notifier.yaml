# The URLs are secrets, so no other service gets them.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - name: TILTYARD_WEBHOOK_URLS
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_WEBHOOK_URLS, optional: true}}
            - name: TILTYARD_WEBHOOK_SECRET
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_WEBHOOK_SECRET, optional: true}}
