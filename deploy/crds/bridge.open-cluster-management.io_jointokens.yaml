apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jointokens.bridge.open-cluster-management.io
spec:
  group: bridge.open-cluster-management.io
  scope: Cluster
  names: {kind: JoinToken, plural: jointokens}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Source, type: string, jsonPath: .spec.source}
        - {name: Expires, type: string, jsonPath: .spec.expires}
        - {name: Uses, type: integer, jsonPath: .spec.uses}
        - {name: Accept, type: boolean, jsonPath: .spec.accept}
      schema:
        openAPIV3Schema:
          description: Lets the holder of a key add clusters. Its name is a digest of the public key, so it is no secret.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [source, expires, uses]
              properties:
                source: {type: string, description: The source id of the bridge that serves its clusters.}
                expires: {type: string, format: date-time}
                uses: {type: integer, minimum: 1, description: How many clusters it may add.}
                labels: {type: object, additionalProperties: {type: string}, description: Labels for those clusters.}
                accept: {type: boolean, description: Whether they are accepted without ocm-bridge accept.}
