apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, services.yaml, surroundings.yaml, rbac.yaml, network.yaml]
patches:
  - {path: patches/service.yaml, target: {kind: Deployment}}
  - {path: patches/database.yaml, target: {kind: Deployment, labelSelector: tiltyard/database}}
  - {path: patches/store.yaml, target: {kind: Deployment, labelSelector: tiltyard/store}}
  - {path: patches/hub.yaml, target: {kind: Deployment, labelSelector: tiltyard/hub}}
  - {path: patches/torch.yaml, target: {kind: Deployment, labelSelector: tiltyard/torch}}
  - {path: patches/staging.yaml, target: {kind: Deployment, labelSelector: tiltyard/staging}}
  - {path: patches/gateway.yaml, target: {kind: Deployment, name: gateway}}
  - {path: patches/deployer.yaml, target: {kind: Deployment, name: deployer}}
  - {path: patches/quantizer.yaml, target: {kind: Deployment, name: quantizer}}
  - {path: patches/notifier.yaml, target: {kind: Deployment, name: notifier}}
configMapGenerator:
  - name: tiltyard
    literals:
      - TILTYARD_URL=http://gateway:8470
      - TILTYARD_HOST=0.0.0.0
      - TILTYARD_PROBE_PORT=8470
      - TILTYARD_RUNTIME=kserve
      - TILTYARD_STAGING_DIR=/staging
      - TILTYARD_CACHE_LIMIT_GB=60
      - TILTYARD_STARTUP_TIMEOUT=1800
