# Values for the nebula-mesh chart.

world:
  # world.yaml is applied by itself.
  enabled: false

pools:
  default:
    replicas: 2
    warm: 1
    template:
      spec:
        containers:
          - {name: worker, image: "GAME_NAME:dev", imagePullPolicy: IfNotPresent}
