# For the other services that use the store. It has no role in Kubernetes, and may be given one in AWS.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tiltyard-store}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: deployer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: deployer}
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deployer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
subjects: [{kind: ServiceAccount, name: deployer}]
---
# For the models' pods. KServe takes the downloader's S3 keys from its secret, unless it is given a role in AWS.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tiltyard-predictor}
automountServiceAccountToken: false
secrets: [{name: tiltyard}]
