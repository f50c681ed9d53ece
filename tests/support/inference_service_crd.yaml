# The least that lets an API server store InferenceServices. It is written for these tests, and is not KServe's:
# it takes any field, so only KServe's own definition can show that a manifest is valid.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceservices.serving.kserve.io
spec:
  group: serving.kserve.io
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}  # With it, a change of status does not count as a new generation.
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
