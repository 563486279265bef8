---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: referenceworks.work.open-cluster-management.io
spec:
  group: work.open-cluster-management.io
  names:
    kind: ReferenceWork
    listKind: ReferenceWorkList
    plural: referenceworks
    shortNames:
    - refwork
    singular: referencework
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workReference.name
      name: Template
      type: string
    - jsonPath: .status.templateGeneration
      name: Revision
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Delivered")].reason
      name: Refused
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ReferenceWork runs a shared template on the cluster whose namespace it is in.
          To the edge it is an ordinary ManifestWork of the same name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ReferenceWorkSpec points at a template.
            properties:
              workReference:
                description: WorkReference names the ManifestWorkReplicaSet whose
                  manifestWorkTemplate is this work's spec.
                properties:
                  name:
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: Namespace must be one of the bridge's template namespaces.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                - namespace
                type: object
            required:
            - workReference
            type: object
          status:
            default:
              observedGeneration: -1
            description: ReferenceWorkStatus has the fields of a ManifestWork's status,
              and says which template they describe.
            properties:
              binding:
                description: Binding is the bridge's record of the template in use.
                properties:
                  floor:
                    description: Floor is the first version of this binding. Lower
                      ones had another offset.
                    format: int64
                    type: integer
                  name:
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: Namespace must be one of the bridge's template namespaces.
                    maxLength: 63
                    minLength: 1
                    type: string
                  offset:
                    description: Offset plus the generation of the revision in use
                      is the version on the wire.
                    format: int64
                    type: integer
                  pin:
                    description: Pin is the revision that a staged rollout has given
                      the cluster.
                    properties:
                      generation:
                        description: Generation is a metadata.generation at which
                          the template had it.
                        format: int64
                        type: integer
                      id:
                        description: ID is a digest of the content.
                        type: string
                      previous:
                        description: Previous is the revision that the edge had until
                          then.
                        properties:
                          generation:
                            description: Generation is a metadata.generation at which
                              the template had it.
                            format: int64
                            type: integer
                          id:
                            description: ID is a digest of the content.
                            type: string
                        required:
                        - generation
                        - id
                        type: object
                      since:
                        description: Since is when the cluster got its turn, by the
                          bridge's clock.
                        format: date-time
                        type: string
                      suspended:
                        description: Suspended is true if the cluster went offline
                          before it confirmed the revision. Nothing is sent then.
                        type: boolean
                    required:
                    - generation
                    - id
                    type: object
                  uid:
                    description: UID tells the template from another that had its
                      name.
                    type: string
                  variant:
                    description: Variant is a digest of what this cluster gets differently,
                      such as its values.
                    type: string
                required:
                - floor
                - name
                - namespace
                - offset
                - uid
                type: object
              conditions:
                description: |-
                  Conditions are the edge's, plus Delivered=False while the bridge cannot send the work,
                  and Reconciling or Stalled until it has succeeded.
                  Their observedGeneration counts versions on the wire; see templateGeneration.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: ObservedGeneration is the reference's generation that
                  the bridge has seen, or -1.
                format: int64
                type: integer
              resourceStatus:
                description: |-
                  ResourceStatus is the state of each manifest, as in a ManifestWork.
                  It has no schema here, which halves the hub's cost of a write. The bridge checks its shape.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              templateGeneration:
                description: TemplateGeneration is the metadata.generation of the
                  template that the Applied condition describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
