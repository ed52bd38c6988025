# Generated from operator/src/resources by `nebula-mesh crds --out crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: worlds.nebula.mesh
spec:
  group: nebula.mesh
  names:
    categories:
    - nebula
    kind: World
    plural: worlds
    shortNames:
    - nw
    singular: world
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.containers
      name: Containers
      type: integer
    - jsonPath: .status.leased
      name: Leased
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "The containers that make up a mesh's world. A namespace has one World: the oldest."
        properties:
          spec:
            description: The places of a world, in metres with Y up.
            properties:
              containers:
                description: >-
                  The boxes that workers lease. Clients know a container by its position in this
                  list, so a live world can only be appended to.
                items:
                  description: A box of space that one worker at a time simulates.
                  properties:
                    center:
                      description: >-
                        The middle of the box, as [x, y, z] in the parent's space, whose origin is the
                        parent's own centre.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      type: array
                    id:
                      description: Unique in the world. Leases and saved entities refer to it.
                      maxLength: 128
                      minLength: 1
                      type: string
                    parent:
                      description: The id of the container that this one is nested in.
                      maxLength: 128
                      nullable: true
                      type: string
                    rotation:
                      description: Degrees about the parent's x, y and z, applied in the order z, x, y.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      nullable: true
                      type: array
                    seam:
                      description: >-
                        Marks a passage between two containers, where the planner prefers to divide
                        workers.
                      nullable: true
                      properties:
                        approachMs:
                          default: 500
                          description: How long before a crossing the far side starts to prepare, in milliseconds.
                          format: int32
                          minimum: 0.0
                          type: integer
                        between:
                          description: The ids of the two containers that it joins.
                          items:
                            type: string
                          maxItems: 2
                          minItems: 2
                          type: array
                      required:
                      - between
                      type: object
                    size:
                      description: The full length of the box along its own x, y and z.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      type: array
                    spawn:
                      description: New players may start here.
                      type: boolean
                  required:
                  - center
                  - id
                  - size
                  type: object
                maxItems: 65000
                minItems: 1
                type: array
              scopeTemplates:
                description: Layouts for instanced places, such as dungeons.
                items:
                  description: The layout of an instanced place.
                  properties:
                    id:
                      description: Unique among the templates.
                      maxLength: 128
                      minLength: 1
                      type: string
                    parts:
                      description: The containers of each instance.
                      items:
                        description: One container of an instance.
                        properties:
                          center:
                            description: The middle of the box, as [x, y, z].
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          id:
                            description: Unique in the template.
                            maxLength: 128
                            minLength: 1
                            type: string
                          size:
                            description: The full length of the box along x, y and z.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                        required:
                        - center
                        - id
                        - size
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - id
                  - parts
                  type: object
                maxItems: 1024
                type: array
            required:
            - containers
            type: object
          status:
            description: What the mesh has made of the world.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Ready: this spec is live, and every container has an owner."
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
              containers:
                default: 0
                description: How many of the containers are live, counting from the first.
                format: int32
                minimum: 0.0
                type: integer
              leased:
                default: 0
                description: How many of those have an owner.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: World
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.containers
          message: "clients know containers by position, so they cannot be removed, renamed or reordered: add new ones at the end, or scale every WorkerPool to zero and replace the World"
          rule: >-
            oldSelf.spec.containers.all(i, c, (has(oldSelf.status) && i >=
            oldSelf.status.containers) || (i < size(self.spec.containers) && self.spec.containers[i].id ==
            c.id))
    served: true
    storage: true
    subresources:
      status: {}
