apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          env:
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: HF_TOKEN, optional: true}}
