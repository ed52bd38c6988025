# Scales the pool named default on the CPU of its workers. It needs a metrics server, and a pool without
# `autoscaling`.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: workers}
spec:
  scaleTargetRef: {apiVersion: nebula.mesh/v1alpha1, kind: WorkerPool, name: default}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: ContainerResource
      containerResource:
        container: worker
        name: cpu
        # A tick runs on one thread, so half a core is a mean tick of 8 ms.
        target: {type: AverageValue, averageValue: 500m}
