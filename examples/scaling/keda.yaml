# Scales the pool named default so that its workers spend half their time in ticks, which is a mean tick of
# 8 ms. It needs KEDA, Prometheus scraping the workers, and a pool without `autoscaling`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: workers}
spec:
  scaleTargetRef: {apiVersion: nebula.mesh/v1alpha1, kind: WorkerPool, name: default}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(rate(nebula_worker_tick_seconds_sum{namespace="game", pod=~"default-.{5}"}[1m]))
        threshold: "0.5"
        # No data must not read as no load.
        ignoreNullValues: "false"
