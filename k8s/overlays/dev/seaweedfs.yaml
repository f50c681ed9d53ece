apiVersion: v1
kind: Service
metadata: {name: seaweedfs}
spec:
  selector: {app: seaweedfs}
  ports: [{port: 8333}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: seaweedfs}
spec:
  serviceName: seaweedfs
  selector: {matchLabels: {app: seaweedfs}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Gi}}}
  template:
    metadata: {labels: {app: seaweedfs}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: seaweedfs
          image: chrislusf/seaweedfs:4.18
          command: [weed, server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false]
          args: [-master.volumeSizeLimitMB=1024, -volume.max=0, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SECRET_ACCESS_KEY}}
          readinessProbe: {httpGet: {path: /healthz, port: 8333}}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
---
# It also opens a gRPC port that asks for no key, which only this policy closes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: seaweedfs}
spec:
  podSelector: {matchLabels: {app: seaweedfs}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {tiltyard/store: "yes"}}}, {podSelector: {matchLabels: {app.kubernetes.io/managed-by: tiltyard}}}]
      ports: [{port: 8333}]
