# One release is one mesh, in a namespace of its own.

fullnameOverride: ""

image:
  repository: nebula-mesh
  # The chart's appVersion if empty.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Settings for every pod. `gateway`, `controlplane`, `operator`, `worker`, `postgres` and `jobs` take the same
# keys, and `resources`. There, maps are merged over these and lists replace them.
pods:
  imagePullSecrets: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, pods of one kind prefer different nodes.
  topologySpreadConstraints: []
  priorityClassName: ""
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  initContainers: []
  sidecars: []

# A filter such as "info,nebula_gateway=debug".
logLevel: info

world:
  # Turn this off to apply a World of your own.
  enabled: true
  name: station
  # A World's spec. If empty, the arena's, in files/world.yaml.
  spec: {}

# WorkerPool specs by name. Set a pool to null to leave it out, or its replicas to null to let an HPA own them.
pools:
  default:
    replicas: 2
    warm: 1

# The base of every worker pod. A pool's template is merged over it.
worker:
  terminationGracePeriodSeconds: 30
  resources:
    requests: {cpu: 100m, memory: 128Mi}

gateway:
  # Unused while autoscaling is on.
  replicas: 2
  requireEncryption: true
  # Clients with another content version are refused. Null accepts any.
  contentVersion: null
  # Null keeps the gateway's own default.
  maxClients: null
  # Threads that share a pod's clients. Request a core for each.
  threads: 1
  anonymous: true
  oidc:
    issuer: ""
    audience: ""
    nameClaim: ""
    forwardClaims: []
  browsers:
    # Serve WebRTC, the JavaScript client and the arena's page. The Service then also has TCP, on the same port.
    enabled: true
    # HOST:PORT of the Service's UDP port, as browsers reach it. Needed unless they dial the Service by IP address.
    addresses: []
    # With a host, an Ingress serves the page and the signalling route over TLS.
    ingress:
      host: ""
      className: ""
      # If empty, the controller's default certificate.
      tlsSecret: ""
      annotations: {}
  # Clients have all but five of these seconds to move to another gateway.
  terminationGracePeriodSeconds: 30
  service:
    # ClusterIP, NodePort or LoadBalancer.
    type: NodePort
    port: 7000
    nodePort: null
    # Expose TCP on the same port even without browsers, for a load balancer that must probe /healthz.
    http: false
    annotations: {}
    # Local keeps clients' addresses, which per-address limits depend on.
    externalTrafficPolicy: Cluster
    loadBalancerClass: ""
    loadBalancerSourceRanges: []
  # Also listen on this port of each gateway's node. A node then has room for one gateway.
  hostPort: null
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # If empty, the target is 70% of the CPU request.
    metrics: []
    behavior:
      scaleDown: {stabilizationWindowSeconds: 300}
  resources:
    requests: {cpu: 100m, memory: 128Mi}

controlplane:
  # One leads. The others pass connections on to it, and take over.
  replicas: 2
  # How long a worker or gateway may be silent before it is declared dead.
  lifetimeMs: 1250
  # How long they have to find a new leader. It covers the time that the Service takes to follow.
  startGraceMs: 15000
  resources:
    requests: {cpu: 25m, memory: 64Mi}

operator:
  # One leads.
  replicas: 2
  # The Secrets that pools may name in autoscaling.prometheus. The operator can read no others.
  prometheusSecrets: []
  resources:
    requests: {cpu: 25m, memory: 64Mi}

# The bundled Postgres: one pod, without replication or backups.
postgres:
  image: postgres:17
  persistence:
    enabled: true
    size: 8Gi
    storageClass: ""
  podSecurityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
  resources:
    requests: {cpu: 50m, memory: 256Mi}

# Naming a Secret here turns the bundled Postgres off.
externalPostgres:
  # Holds a URL as psql takes it, such as postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full.
  existingSecret: ""
  key: url
  # The CA to trust, unless the URL has an sslrootcert.
  ca:
    existingSecret: ""
    key: ca.crt
  # For the NetworkPolicy only.
  port: 5432

# A Job makes each one that has no existingSecret, once. They outlive an uninstall.
secrets:
  meshToken: {existingSecret: "", key: token}
  signingKey: {existingSecret: "", key: key}
  # An RSA certificate and its key, in one PEM file.
  gatewayCertificate: {existingSecret: "", key: tls-combined.pem}
  postgresPassword: {existingSecret: "", key: password}

crds:
  # Apply this version's CRDs before each upgrade. This is the chart's only cluster-wide permission.
  upgrade: true

# The two Jobs, and the pod of `helm test`.
jobs:
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# One pod of a kind may always be evicted, and one that is not ready always may.
podDisruptionBudgets:
  enabled: true

networkPolicy:
  enabled: false
  # Who may scrape metrics. If empty, any pod in the cluster.
  metricsFrom: []
  # Who, outside the release, may call the control plane's API.
  apiFrom: []
  apiServerPorts: [443, 6443]
  # Further egress rules for every pod, such as to Prometheus or a game's own services.
  extraEgress: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor:
    enabled: false
    interval: 5s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
