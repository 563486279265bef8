apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: edgeidentities.bridge.open-cluster-management.io
spec:
  group: bridge.open-cluster-management.io
  scope: Cluster
  names: {kind: EdgeIdentity, plural: edgeidentities}
  versions:
    # It has no status subresource, so that a backup of objects brings the keys back too.
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Box, type: integer, jsonPath: .spec.box}
        - {name: Expires, type: string, jsonPath: .status.expires}
        - {name: Bundle, type: string, jsonPath: .status.bundle}
      schema:
        openAPIV3Schema:
          description: Who may speak for the cluster of this name. It outlives the ManagedCluster, as the edge's certificate does.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [box]
              properties:
                box:
                  description: How many machines have been locked out of this name. Raising it locks out the present one, for good.
                  type: integer
                  minimum: 0
                  maximum: 999
            status:
              type: object
              properties:
                key: {type: string, description: A digest of the edge's public key.}
                keyBox: {type: integer, description: The box that the key was recorded for.}
                token: {type: string, description: The JoinToken that the edge joined with.}
                lockedOut: {type: integer, description: How many boxes are on the broker's list.}
                expires: {type: string, format: date-time, description: When the edge's certificate ends.}
                signer: {type: string, description: A digest of the CAs that signed it.}
                bundle: {type: string, description: A digest of the CAs that the edge trusts.}
