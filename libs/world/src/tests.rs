mod atlas;
mod files;
mod geometry;
mod growth;
mod level;
mod review;
mod unity;

const STATION: &str = "\
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: station}
spec:
  containers:
    - {id: hangar, center: [-26, 5, 0], size: [40, 10, 40], spawn: true}
    - {id: office, parent: hangar, center: [-12, -3, 12], size: [8, 4, 8]}
    - {id: airlock, center: [0, 5, 0], size: [12, 10, 40], seam: {between: [hangar, plaza], approachMs: 500}}
    - id: plaza
      center: [26, 5, 0]
      size: [40, 10, 40]
  scopeTemplates:
    - {id: dungeon, parts: [{id: interior, center: [0, 5, 0], size: [30, 10, 30]}]}
";
