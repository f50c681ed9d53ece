# A patch for KServe's ClusterStorageContainer `default`, without which a restricted namespace refuses its pods.
spec:
  container:
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    resources:
      limits: {memory: 4Gi}
