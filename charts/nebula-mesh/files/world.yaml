apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: station}
spec:
  containers:
    - id: hangar
      center: [-26, 5, 0]
      size: [40, 10, 40]
      spawn: true
      geometry:
        - {center: [0, -3, -19.75], size: [40, 4, 0.5]}
        - {center: [0, -3, 19.75], size: [40, 4, 0.5]}
        - {center: [-19.75, -3, 0], size: [0.5, 4, 40]}
      entities:
        - {sceneId: 1, name: crate-1, prefab: Crate, position: [6, -4.6, -11]}
        - {sceneId: 2, name: crate-2, prefab: Crate, position: [7, -4.6, -11]}
        - {sceneId: 3, name: crate-3, prefab: Crate, position: [6.5, -3.8, -11]}
        - {sceneId: 4, name: crate-4, prefab: Crate, position: [4, -4.6, 11]}
    - id: office
      parent: hangar
      center: [-12, -3, 12]
      size: [8, 4, 8]
      geometry:
        - {center: [0, 0, -4], size: [8, 4, 0.4]}
        - {center: [0, 0, 4], size: [8, 4, 0.4]}
        - {center: [-4, 0, 0], size: [0.4, 4, 8]}
        - {center: [4, 0, -1], size: [0.4, 4, 6]}
    - id: airlock
      center: [0, 5, 0]
      size: [12, 10, 40]
      seam: {between: [hangar, plaza], approachMs: 500, closable: true}
      geometry:
        - {center: [0, -3, -19.75], size: [12, 4, 0.5]}
        - {center: [0, -3, 19.75], size: [12, 4, 0.5]}
        - {center: [0, -3, -14], size: [1, 4, 12]}
        - {center: [0, -3, 14], size: [1, 4, 12]}
      entities:
        - {sceneId: 5, name: north-door, prefab: Door, position: [0, -3, 11.8], rotation: [0, 90, 0], properties: {partner: south-door}}
        - {sceneId: 6, name: south-door, prefab: Door, position: [0, -3, -11.8], rotation: [0, -90, 0], properties: {partner: north-door}}
    - id: plaza
      center: [26, 5, 0]
      size: [40, 10, 40]
      spawn: true
      geometry:
        - {center: [0, -3, -19.75], size: [40, 4, 0.5]}
        - {center: [0, -3, 19.75], size: [40, 4, 0.5]}
        - {center: [19.75, -3, 0], size: [0.5, 4, 40]}
      entities:
        - {sceneId: 7, name: freighter, prefab: Ship, position: [5, -3, 13.5], rotation: [0, 90, 0], properties: {cargo: "3"}}
      portals:
        - id: dungeon-gate
          center: [18, -3, -10]
          rotation: [0, 90, 0]
          size: [4, 4]
          to: {template: dungeon, center: [-13, 2, 0], rotation: [0, 90, 0]}
  scopeTemplates:
    - id: dungeon
      retireAfterSeconds: 60
      parts:
        - id: interior
          center: [0, 5, 0]
          size: [30, 10, 30]
          spawn: true
          geometry:
            - {center: [0, -3, -14.75], size: [30, 4, 0.5]}
            - {center: [0, -3, 14.75], size: [30, 4, 0.5]}
            - {center: [-14.75, -3, 0], size: [0.5, 4, 30]}
            - {center: [14.75, -3, 0], size: [0.5, 4, 30]}
            - {center: [-6, -3, -7], size: [2, 4, 2]}
            - {center: [-6, -3, 7], size: [2, 4, 2]}
            - {center: [7, -3, -7], size: [2, 4, 2]}
            - {center: [7, -3, 7], size: [2, 4, 2]}
          entities:
            - {sceneId: 101, name: chest-1, prefab: Crate, position: [12, -4.6, -1.5]}
            - {sceneId: 102, name: chest-2, prefab: Crate, position: [12, -4.6, 1.5]}
