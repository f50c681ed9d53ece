apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - name: TILTYARD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_DATABASE_URL}}
