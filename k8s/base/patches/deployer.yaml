apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      serviceAccountName: deployer
      automountServiceAccountToken: true
      containers:
        - name: service
          env:
            - name: TILTYARD_PREDICTOR_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_TOKEN}}
            - name: TILTYARD_KUBE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
