# The chart replaces $namespace with the release's.
groups:
  - name: nebula-mesh
    rules:
      - alert: NebulaNoLeader
        expr: absent(nebula_controlplane_leader{namespace="$namespace"} == 1)
        for: 1m
        labels: {severity: critical, namespace: "$namespace"}
        annotations:
          summary: The control plane has no leader
          description: Play goes on, but nobody can join and nothing fails over. The control plane's log says why it cannot use Postgres.
      - alert: NebulaNoGateway
        expr: max by (namespace) (nebula_controlplane_gateways{namespace="$namespace"} and nebula_controlplane_leader == 1) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway is registered
          description: Nobody can connect. Look at the gateway pods.
      - alert: NebulaContainersOrphaned
        expr: sum by (namespace) (nebula_controlplane_leases{namespace="$namespace", state="orphaned"}) > 0 and sum by (namespace) (nebula_controlplane_wanted_workers{namespace="$namespace"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Part of the world is not being simulated
          description: "{{ $value }} containers have no worker. The WorkerPool's conditions say why."
      - alert: NebulaContainerQuarantined
        expr: sum by (namespace) (max_over_time(nebula_controlplane_quarantined_containers{namespace="$namespace"}[1m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A container kills the workers that run it
          description: Its ContainerLease is not Ready, with the reason Quarantined. Look at the logs of its last owner.
      - alert: NebulaStoreWentBack
        expr: sum by (namespace) (increase(nebula_controlplane_rollbacks_total{namespace="$namespace"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The database has lost commits
          description: The ledger was taken from the running mesh. What was saved only in the lost commits is gone.
      - alert: NebulaClockSkew
        expr: max by (namespace) (nebula_controlplane_clock_skew_seconds{namespace="$namespace"}) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker's clock is out by more than a tick
          description: "`nebula-mesh status --json` names it. Check NTP on its node. Beyond 250 ms it gets no leases."
      - alert: NebulaNoOperator
        expr: absent(nebula_operator_leader{namespace="$namespace"} == 1)
        for: 2m
        labels: {severity: warning, namespace: "$namespace"}
        annotations:
          summary: No operator leads
          description: Pools do not scale, and a lost worker is not replaced. Look at the operator pods.
      - alert: NebulaTicksOverBudget
        expr: histogram_quantile(0.99, sum by (namespace, pod, le) (rate(nebula_worker_tick_seconds_bucket{namespace="$namespace"}[1m]))) > 0.0167
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker cannot hold 60 ticks a second
          description: "{{ $labels.pod }} has a p99 tick of {{ $value | humanizeDuration }}. The pool's ScalingLimited condition says whether more workers would help."
      - alert: NebulaWorkerStarved
        expr: histogram_quantile(0.99, sum by (namespace, pod, le) (rate(nebula_worker_tick_lateness_seconds_bucket{namespace="$namespace"}[1m]))) > 0.0167
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker's ticks start late
          description: "If the ticks of {{ $labels.pod }} are short, it is waiting for a CPU. Remove any CPU limit, and raise its request."
      - alert: NebulaProcessesDying
        expr: sum by (namespace, role) (increase(nebula_controlplane_verdicts_total{namespace="$namespace", cause!="left"}[10m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Processes keep being declared dead
          description: "More than two {{ $labels.role }} processes crashed or fell silent in ten minutes. The control plane's log names them."
      - alert: NebulaHandoverGaps
        expr: sum by (namespace) (rate(nebula_authority_gap_ticks_total{namespace="$namespace"}[5m]) + rate(nebula_input_gap_ticks_total{namespace="$namespace"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Handovers are losing ticks or inputs
          description: Check the nodes' clocks, and the round trip between workers.
      - alert: NebulaNoShadow
        expr: max by (namespace) (nebula_controlplane_unshadowed_workers{namespace="$namespace"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker has no shadow
          description: Its crash would lose its transient entities. Give its pool a warm spare, and let workers reach each other on TCP 7101.
      - alert: NebulaSavesWaiting
        expr: max by (namespace) (nebula_worker_unsaved_seconds{namespace="$namespace"}) > 30
        labels: {severity: critical}
        annotations:
          summary: Entities are not being saved
          description: "A save has waited {{ $value | humanizeDuration }} for the store. A crash now would lose all since, and workers drop saves once they hold 48 MiB. See the control plane's log."
      - alert: NebulaStoreSlow
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(nebula_controlplane_commit_seconds_bucket{namespace="$namespace"}[5m]))) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Postgres commits slowly
          description: Joins and moves wait for commits, and the leader steps down if one takes 1.5 s.
