apiVersion: v2
name: nebula-mesh
description: One seamless multiplayer world on many game servers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [game, multiplayer, server-meshing, operator]
