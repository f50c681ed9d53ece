apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 12Gi}}
