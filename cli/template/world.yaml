apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: orchard}
spec:
  containers:
    - id: west
      center: [-20, 5, 0]
      size: [40, 10, 40]
      spawn: true
      entities:
        - {sceneId: 1, name: tree-1, prefab: Tree, position: [-8, -5, 10]}
        - {sceneId: 2, name: tree-2, prefab: Tree, position: [8, -5, -10]}
    - id: east
      center: [20, 5, 0]
      size: [40, 10, 40]
      entities:
        - {sceneId: 3, name: tree-3, prefab: Tree, position: [-19, -5, 0]}
        - {sceneId: 4, name: tree-4, prefab: Tree, position: [0, -5, 12]}
