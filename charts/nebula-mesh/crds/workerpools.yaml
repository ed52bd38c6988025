# Generated from operator/src/resources by `nebula-mesh crds --out crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.nebula.mesh
spec:
  group: nebula.mesh
  names:
    categories:
    - nebula
    kind: WorkerPool
    plural: workerpools
    shortNames:
    - wp
    singular: workerpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desired
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Active
      type: integer
    - jsonPath: .status.warm
      name: Warm
      type: integer
    - jsonPath: .status.outdated
      name: Outdated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of like worker pods that containers are placed on.
        properties:
          spec:
            description: How many workers to run, and what they run.
            properties:
              autoscaling:
                description: Lets the operator choose the number of workers, from their tick times.
                nullable: true
                properties:
                  maxWorkers:
                    default: 32
                    description: The most workers that hold leases. Spares come on top.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  minWorkers:
                    default: 1
                    description: >-
                      The fewest workers that hold leases. With 0, the pool saves and stops once the
                      mesh has had no player for scaleInAfterSeconds, and starts again for the next.
                    format: int32
                    maximum: 10000.0
                    minimum: 0.0
                    type: integer
                  prometheus:
                    description: >-
                      Takes tick times from Prometheus. Without it they come from the workers'
                      heartbeats.
                    nullable: true
                    properties:
                      bearerToken:
                        description: A token to send with each query.
                        nullable: true
                        properties:
                          key:
                            description: The key in its data.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9][-a-z0-9.]*$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      ca:
                        description: PEM certificates to trust for this server, in place of the system's.
                        nullable: true
                        properties:
                          key:
                            description: The key in its data.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9][-a-z0-9.]*$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      query:
                        description: >-
                          PromQL that gives each worker's p99 tick time in seconds, with a pod or
                          instance label. $namespace and $pool stand for the pool's, inside a string.
                        maxLength: 8192
                        minLength: 1
                        nullable: true
                        type: string
                      settleSeconds:
                        default: 60
                        description: >-
                          For how long after a worker's containers change the query still reflects the
                          old ones. Heartbeats stand in meanwhile. Make it two scrape intervals, or the
                          query's range.
                        format: int32
                        maximum: 86400.0
                        minimum: 0.0
                        type: integer
                      url:
                        description: The server's base URL, such as http://prometheus:9090.
                        maxLength: 2048
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be an http:// or https:// URL without credentials; use bearerToken for
                            those
                          rule: self.matches('^https?://[^/@]+(/.*)?$')
                    required:
                    - url
                    type: object
                  scaleInAfterSeconds:
                    default: 60
                    description: How long fewer workers must have been enough before they are merged.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                  targetP99TickMs:
                    default: 12.0
                    description: >-
                      The p99 tick time, in milliseconds, above which a worker is split. A tick is
                      due every 16.7 ms.
                    format: double
                    maximum: 1000.0
                    minimum: 0.1
                    type: number
                type: object
                x-kubernetes-validations:
                - message: minWorkers must not exceed maxWorkers
                  rule: self.minWorkers <= self.maxWorkers
              replicas:
                default: 1
                description: >-
                  How many workers hold leases. It is what /scale sets, and is unused while
                  autoscaling is set.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              template:
                description: >-
                  A pod template, merged over the chart's. The game is the container named
                  worker, or else the first. Empty runs the arena. A change rolls the pool during play.
                properties:
                  metadata:
                    description: Labels and annotations for the pods.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: Any part of a pod's spec; see `kubectl explain pod.spec`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              warm:
                default: 0
                description: How many booted spares to keep on top of those.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
            type: object
          status:
            description: The pool's workers, by what they are doing.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready, Progressing, ScalingLimited and, with Prometheus, MetricsAvailable.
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
              desired:
                default: 0
                description: How many workers should hold leases.
                format: int32
                minimum: 0.0
                type: integer
              draining:
                default: 0
                description: Handing their containers over, to exit.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              outdated:
                default: 0
                description: Running an earlier template.
                format: int32
                minimum: 0.0
                type: integer
              reason:
                default: ""
                description: Why the pool is to have this size.
                type: string
              replicas:
                default: 0
                description: How many do.
                format: int32
                minimum: 0.0
                type: integer
              selector:
                default: ""
                description: Selects the pods that hold leases, for a HorizontalPodAutoscaler.
                type: string
              starting:
                default: 0
                description: Not ready yet.
                format: int32
                minimum: 0.0
                type: integer
              warm:
                default: 0
                description: Ready, and without a lease.
                format: int32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: WorkerPool
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 57 characters, because pods are named after it
          rule: size(self.metadata.name) <= 57
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
