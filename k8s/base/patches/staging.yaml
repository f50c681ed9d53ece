apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      volumes: [{name: staging, persistentVolumeClaim: {claimName: staging}}]
      containers:
        - name: service
          volumeMounts: [{name: staging, mountPath: /staging}]
