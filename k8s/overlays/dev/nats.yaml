apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  selector: {app: nats}
  ports: [{port: 4222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  selector: {matchLabels: {app: nats}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
  template:
    metadata: {labels: {app: nats}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: config, configMap: {name: nats}}]
      containers:
        - name: nats
          image: nats:2.11.9-alpine
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: NATS_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: NATS_TOKEN}}
          readinessProbe: {httpGet: {path: /healthz, port: 8222}}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /etc/nats}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats}
spec:
  podSelector: {matchLabels: {app: nats}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {tiltyard/tier: service}}}]
      ports: [{port: 4222}]
