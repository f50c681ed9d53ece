apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would set variables such as TILTYARD_GATEWAY_PORT.
      terminationGracePeriodSeconds: 15
      securityContext: {runAsNonRoot: true, runAsUser: 2000, fsGroup: 2000, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: nats, secret: {secretName: tiltyard-nats, optional: true}}  # Credentials and certificates.
      containers:
        - name: service
          env:
            - name: TILTYARD_NATS_URL
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_URL}}
          envFrom: [{configMapRef: {name: tiltyard}}]
          ports: [{name: http, containerPort: 8470}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 8}
          resources: {requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: nats, mountPath: /nats, readOnly: true}
