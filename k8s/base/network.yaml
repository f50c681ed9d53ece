apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-dns}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}]
---
# NATS, the database, the store, the hub, functions and webhooks may be anywhere, but the cloud's metadata service is not.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: services}
spec:
  podSelector: {matchLabels: {tiltyard/tier: service}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 8470}]
  egress:
    - to: [{namespaceSelector: {}}, {ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway}
spec:
  podSelector: {matchLabels: {app: gateway}}
  policyTypes: [Ingress]
  ingress: [{ports: [{port: 8470}]}]
---
# The API server may be a node, which Cilium never matches by its address. So this rule has only ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: kubernetes-api}
spec:
  podSelector: {matchLabels: {app: deployer}}
  policyTypes: [Egress]
  egress: [{ports: [{port: 443}, {port: 6443}]}]
---
# EKS Pod Identity's agent, which gives a pod only its own role. The node's metadata service stays closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: pod-identity}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress: [{to: [{ipBlock: {cidr: 169.254.170.23/32}}], ports: [{port: 80}]}]
---
# A predictor's pod downloads its artifact and its reward model.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: predictors}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/managed-by: tiltyard}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [gateway, deployer]}]}}]
      ports: [{port: 8080}]
  egress:
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
      ports: [{port: 443}]
    - to: [{podSelector: {matchLabels: {app: seaweedfs}}}]
      ports: [{port: 8333}]
