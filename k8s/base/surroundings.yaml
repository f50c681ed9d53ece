apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: gateway}
  ports: [{name: http, port: 8470, targetPort: http}]
---
# The quantizer writes here, and the uploader reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: staging}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 200Gi}}
---
# You create its data. The overlays annotate it, so that KServe's downloader finds the store.
apiVersion: v1
kind: Secret
metadata: {name: tiltyard}
