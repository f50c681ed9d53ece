# The keys are optional, since the service account may have a role instead.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      serviceAccountName: tiltyard-store
      containers:
        - name: service
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_ACCESS_KEY_ID, optional: true}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SECRET_ACCESS_KEY, optional: true}}
