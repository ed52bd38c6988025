# Generated from operator/src/resources by `nebula-mesh crds --out crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: containerleases.nebula.mesh
spec:
  group: nebula.mesh
  names:
    categories:
    - nebula
    kind: ContainerLease
    plural: containerleases
    shortNames:
    - cl
    singular: containerlease
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.container
      name: Container
      type: string
    - jsonPath: .status.owner
      name: Owner
      type: string
    - jsonPath: .status.epoch
      name: Epoch
      type: integer
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.pool
      name: Pool
      priority: 1
      type: string
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Which worker runs one container of the World. The operator makes one for each
          container that has none.
        properties:
          spec:
            description: Wishes about where a container runs.
            properties:
              container:
                description: The id of a container in the World. It cannot be changed.
                maxLength: 128
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a lease is for one container; make another lease
                  rule: self == oldSelf
              dedicated:
                default: false
                description: >-
                  Give the container a worker to itself, if the pool has one left for its other
                  containers.
                type: boolean
              hold:
                default: false
                description: >-
                  Keep the container on its present worker. Only that worker's drain or death
                  moves it.
                type: boolean
              pool:
                default: default
                description: >-
                  The WorkerPool whose workers run the container. While no pool has this name,
                  the pool named default does, or else the first by name.
                maxLength: 63
                minLength: 1
                type: string
            required:
            - container
            type: object
          status:
            description: A mirror of the container's row in the ledger.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Ready: a worker runs the container. Honoured: it runs where the spec wishes."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              epoch:
                description: Rises with every change of owner, and fences the earlier ones.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              owner:
                description: The worker that runs the container, which is also the name of its pod.
                nullable: true
                type: string
              reason:
                description: Why the container last moved.
                nullable: true
                type: string
              state:
                description: One of assigning, active, draining and orphaned.
                nullable: true
                type: string
              target:
                description: The worker that the container is moving to.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ContainerLease
        type: object
    served: true
    storage: true
    subresources:
      status: {}
