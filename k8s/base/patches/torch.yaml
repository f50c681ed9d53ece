apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: service
          # torch would start a thread for each of the node's cores.
          env: [{name: OMP_NUM_THREADS, value: "4"}]
          resources: {requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 8Gi}, limits: {memory: 12Gi}}
