# Generated from operator/src/resources by `nebula-mesh crds --out crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: worlds.nebula.mesh
spec:
  group: nebula.mesh
  names:
    categories:
    - nebula
    kind: World
    plural: worlds
    shortNames:
    - nw
    singular: world
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.containers
      name: Containers
      type: integer
    - jsonPath: .status.leased
      name: Leased
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "The containers that make up a mesh's world. A namespace has one World: the oldest."
        properties:
          spec:
            description: The places of a world, in metres with Y up.
            properties:
              containers:
                description: >-
                  The boxes that workers lease. Clients know a container by its position in this
                  list, so a live world can only be appended to.
                items:
                  description: A box of space that one worker at a time simulates.
                  properties:
                    center:
                      description: >-
                        The middle of the box, as [x, y, z] in the parent's space, whose origin is the
                        parent's own centre.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      type: array
                    content:
                      description: >-
                        Names what the game must load before it runs the container, such as a scene or
                        a file.
                      maxLength: 1024
                      nullable: true
                      type: string
                    entities:
                      description: The entities that the level puts here.
                      items:
                        description: >-
                          An entity that is part of the level, such as a door. It exists once, whichever
                          worker has it.
                        properties:
                          name:
                            description: Unique in the world. Game code and joints refer to it.
                            maxLength: 128
                            minLength: 1
                            type: string
                          position:
                            description: Where it starts, as [x, y, z] in the container's space.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          prefab:
                            description: The name of one of the game's prefabs.
                            maxLength: 128
                            minLength: 1
                            type: string
                          properties:
                            additionalProperties:
                              type: string
                            description: Text for the game to read when it places the entity.
                            type: object
                          rotation:
                            description: Degrees about the container's x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          sceneId:
                            description: Unique in the world, and not 0. Clients and saved state know the entity by it.
                            format: int64
                            maximum: 4294967295.0
                            minimum: 1.0
                            type: integer
                        required:
                        - name
                        - position
                        - prefab
                        - sceneId
                        type: object
                      type: array
                    geometry:
                      description: Walls and floors, in this container's space. They may reach beyond it.
                      items:
                        description: "A solid that never moves: a box if it has `size`, a sphere if it has `radius`, and a capsule along Y if it also has `height`."
                        properties:
                          center:
                            description: Its middle, as [x, y, z].
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          height:
                            description: The length of a capsule from end to end.
                            format: double
                            nullable: true
                            type: number
                          radius:
                            description: The radius of a sphere or a capsule.
                            format: double
                            nullable: true
                            type: number
                          rotation:
                            description: Degrees about x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          size:
                            description: The full length of a box along its own x, y and z.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                        required:
                        - center
                        type: object
                      type: array
                    id:
                      description: Unique in the world. Leases and saved entities refer to it.
                      maxLength: 128
                      minLength: 1
                      type: string
                    links:
                      description: Navigation links that start here.
                      items:
                        description: "A navigation link: a jump, a ladder or a lift that agents take in a straight line."
                        properties:
                          crosses:
                            description: The other containers that it is meant to pass through or end in.
                            items:
                              type: string
                            type: array
                          from:
                            description: Where it starts, as [x, y, z] in the container's space.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          name:
                            description: Unique among the container's links.
                            maxLength: 128
                            minLength: 1
                            type: string
                          to:
                            description: Where it ends, as [x, y, z] in the container's space.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                        required:
                        - from
                        - name
                        - to
                        type: object
                      type: array
                    parent:
                      description: The id of the container that this one is nested in.
                      maxLength: 128
                      nullable: true
                      type: string
                    portals:
                      description: Ways into other scopes.
                      items:
                        description: >-
                          A rectangle that leads into another scope. One enters along its own +Z, and
                          comes back the same way.
                        properties:
                          center:
                            description: The middle of the rectangle, as [x, y, z] in the container's space.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          id:
                            description: Unique among the container's portals.
                            maxLength: 128
                            minLength: 1
                            type: string
                          observeOnly:
                            description: It can be seen through, and not crossed.
                            type: boolean
                          rotation:
                            description: Degrees about the container's x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          size:
                            description: Its width and height.
                            items:
                              format: double
                              type: number
                            maxItems: 2
                            minItems: 2
                            type: array
                          to:
                            description: Where it leads.
                            properties:
                              center:
                                description: The middle of the far face, as [x, y, z] in that scope's space.
                                items:
                                  format: double
                                  type: number
                                maxItems: 3
                                minItems: 3
                                type: array
                              rotation:
                                description: Degrees about that scope's x, y and z, applied in the order z, x, y.
                                items:
                                  format: double
                                  type: number
                                maxItems: 3
                                minItems: 3
                                nullable: true
                                type: array
                              scope:
                                description: "Everyone goes to this scope: `TEMPLATE/KEY`, or \"\" for the public world."
                                maxLength: 1024
                                nullable: true
                                type: string
                              template:
                                description: Each party gets an instance of this template.
                                maxLength: 128
                                nullable: true
                                type: string
                            required:
                            - center
                            type: object
                        required:
                        - center
                        - id
                        - size
                        - to
                        type: object
                      maxItems: 256
                      type: array
                    rotation:
                      description: Degrees about the parent's x, y and z, applied in the order z, x, y.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      nullable: true
                      type: array
                    seam:
                      description: >-
                        Marks a passage between two containers, where the planner prefers to divide
                        workers.
                      nullable: true
                      properties:
                        approachMs:
                          default: 500
                          description: How long before a crossing the far side starts to prepare, in milliseconds.
                          format: int32
                          minimum: 0.0
                          type: integer
                        between:
                          description: The ids of the two containers that it joins.
                          items:
                            type: string
                          maxItems: 2
                          minItems: 2
                          type: array
                        closable:
                          description: A door or a lift can shut the passage, so it need not block the line of sight.
                          type: boolean
                        crossingsPerSecond:
                          description: How many entities cross in the busiest second. Only the validator reads it.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        maxSpeed:
                          description: >-
                            The speed of the fastest thing that crosses, in metres a second. Only the
                            validator reads it.
                          format: double
                          nullable: true
                          type: number
                      required:
                      - between
                      type: object
                    size:
                      description: The full length of the box along its own x, y and z.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      type: array
                    spawn:
                      description: New players may start here.
                      type: boolean
                    triggers:
                      description: Boxes in which the game reacts to entities.
                      items:
                        description: A box in which the game reacts to entities.
                        properties:
                          center:
                            description: The middle of the box, as [x, y, z] in the container's space.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          crosses:
                            description: The other containers that it is meant to reach into.
                            items:
                              type: string
                            type: array
                          name:
                            description: Unique among the container's triggers.
                            maxLength: 128
                            minLength: 1
                            type: string
                          rotation:
                            description: Degrees about the container's x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          size:
                            description: The full length of the box along its own x, y and z.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                        required:
                        - center
                        - name
                        - size
                        type: object
                      type: array
                  required:
                  - center
                  - id
                  - size
                  type: object
                maxItems: 65000
                minItems: 1
                type: array
              geometry:
                description: Walls and floors, in the world's space. A container can also list its own.
                items:
                  description: "A solid that never moves: a box if it has `size`, a sphere if it has `radius`, and a capsule along Y if it also has `height`."
                  properties:
                    center:
                      description: Its middle, as [x, y, z].
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      type: array
                    height:
                      description: The length of a capsule from end to end.
                      format: double
                      nullable: true
                      type: number
                    radius:
                      description: The radius of a sphere or a capsule.
                      format: double
                      nullable: true
                      type: number
                    rotation:
                      description: Degrees about x, y and z, applied in the order z, x, y.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      nullable: true
                      type: array
                    size:
                      description: The full length of a box along its own x, y and z.
                      items:
                        format: double
                        type: number
                      maxItems: 3
                      minItems: 3
                      nullable: true
                      type: array
                  required:
                  - center
                  type: object
                type: array
              joints:
                description: Constraints between placed entities.
                items:
                  description: A physical constraint between two placed entities. One worker simulates both.
                  properties:
                    between:
                      description: The names of the entities. They must start in the same container.
                      items:
                        type: string
                      maxItems: 2
                      minItems: 2
                      type: array
                  required:
                  - between
                  type: object
                type: array
              landscape:
                description: Endless ground around the containers.
                nullable: true
                properties:
                  chunkSize:
                    description: >-
                      The length of a chunk along x and z. Saved entities belong to chunks, so it
                      cannot be changed later.
                    format: double
                    type: number
                  content:
                    description: Names what the game must load before it runs a chunk.
                    maxLength: 1024
                    nullable: true
                    type: string
                  height:
                    description: The height of a chunk, half of it above 0. The default is 8,192.
                    format: double
                    nullable: true
                    type: number
                  retireAfterSeconds:
                    description: >-
                      A chunk that no player has been near for this long is saved and retired. The
                      default is 30, and 0 is never.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - chunkSize
                type: object
              scopeTemplates:
                description: Layouts for instanced places, such as dungeons.
                items:
                  description: >-
                    The layout of an isolated world, such as a dungeon or a match. Its instances
                    are named `ID/KEY`.
                  properties:
                    geometry:
                      description: Walls and floors, in the instance's space.
                      items:
                        description: "A solid that never moves: a box if it has `size`, a sphere if it has `radius`, and a capsule along Y if it also has `height`."
                        properties:
                          center:
                            description: Its middle, as [x, y, z].
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          height:
                            description: The length of a capsule from end to end.
                            format: double
                            nullable: true
                            type: number
                          radius:
                            description: The radius of a sphere or a capsule.
                            format: double
                            nullable: true
                            type: number
                          rotation:
                            description: Degrees about x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          size:
                            description: The full length of a box along its own x, y and z.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                        required:
                        - center
                        type: object
                      type: array
                    id:
                      description: Unique among the templates, with no `/`.
                      maxLength: 128
                      minLength: 1
                      type: string
                    joints:
                      description: Constraints between placed entities.
                      items:
                        description: A physical constraint between two placed entities. One worker simulates both.
                        properties:
                          between:
                            description: The names of the entities. They must start in the same container.
                            items:
                              type: string
                            maxItems: 2
                            minItems: 2
                            type: array
                        required:
                        - between
                        type: object
                      type: array
                    landscape:
                      description: Endless ground around the parts.
                      nullable: true
                      properties:
                        chunkSize:
                          description: >-
                            The length of a chunk along x and z. Saved entities belong to chunks, so it
                            cannot be changed later.
                          format: double
                          type: number
                        content:
                          description: Names what the game must load before it runs a chunk.
                          maxLength: 1024
                          nullable: true
                          type: string
                        height:
                          description: The height of a chunk, half of it above 0. The default is 8,192.
                          format: double
                          nullable: true
                          type: number
                        retireAfterSeconds:
                          description: >-
                            A chunk that no player has been near for this long is saved and retired. The
                            default is 30, and 0 is never.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - chunkSize
                      type: object
                    parts:
                      description: The containers of each instance.
                      items:
                        description: A box of space that one worker at a time simulates.
                        properties:
                          center:
                            description: >-
                              The middle of the box, as [x, y, z] in the parent's space, whose origin is the
                              parent's own centre.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          content:
                            description: >-
                              Names what the game must load before it runs the container, such as a scene or
                              a file.
                            maxLength: 1024
                            nullable: true
                            type: string
                          entities:
                            description: The entities that the level puts here.
                            items:
                              description: >-
                                An entity that is part of the level, such as a door. It exists once, whichever
                                worker has it.
                              properties:
                                name:
                                  description: Unique in the world. Game code and joints refer to it.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                position:
                                  description: Where it starts, as [x, y, z] in the container's space.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                                prefab:
                                  description: The name of one of the game's prefabs.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                properties:
                                  additionalProperties:
                                    type: string
                                  description: Text for the game to read when it places the entity.
                                  type: object
                                rotation:
                                  description: Degrees about the container's x, y and z, applied in the order z, x, y.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  nullable: true
                                  type: array
                                sceneId:
                                  description: Unique in the world, and not 0. Clients and saved state know the entity by it.
                                  format: int64
                                  maximum: 4294967295.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - name
                              - position
                              - prefab
                              - sceneId
                              type: object
                            type: array
                          geometry:
                            description: Walls and floors, in this container's space. They may reach beyond it.
                            items:
                              description: "A solid that never moves: a box if it has `size`, a sphere if it has `radius`, and a capsule along Y if it also has `height`."
                              properties:
                                center:
                                  description: Its middle, as [x, y, z].
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                                height:
                                  description: The length of a capsule from end to end.
                                  format: double
                                  nullable: true
                                  type: number
                                radius:
                                  description: The radius of a sphere or a capsule.
                                  format: double
                                  nullable: true
                                  type: number
                                rotation:
                                  description: Degrees about x, y and z, applied in the order z, x, y.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  nullable: true
                                  type: array
                                size:
                                  description: The full length of a box along its own x, y and z.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  nullable: true
                                  type: array
                              required:
                              - center
                              type: object
                            type: array
                          id:
                            description: Unique in the world. Leases and saved entities refer to it.
                            maxLength: 128
                            minLength: 1
                            type: string
                          links:
                            description: Navigation links that start here.
                            items:
                              description: "A navigation link: a jump, a ladder or a lift that agents take in a straight line."
                              properties:
                                crosses:
                                  description: The other containers that it is meant to pass through or end in.
                                  items:
                                    type: string
                                  type: array
                                from:
                                  description: Where it starts, as [x, y, z] in the container's space.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                                name:
                                  description: Unique among the container's links.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                to:
                                  description: Where it ends, as [x, y, z] in the container's space.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                              required:
                              - from
                              - name
                              - to
                              type: object
                            type: array
                          parent:
                            description: The id of the container that this one is nested in.
                            maxLength: 128
                            nullable: true
                            type: string
                          portals:
                            description: Ways into other scopes.
                            items:
                              description: >-
                                A rectangle that leads into another scope. One enters along its own +Z, and
                                comes back the same way.
                              properties:
                                center:
                                  description: The middle of the rectangle, as [x, y, z] in the container's space.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                                id:
                                  description: Unique among the container's portals.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                observeOnly:
                                  description: It can be seen through, and not crossed.
                                  type: boolean
                                rotation:
                                  description: Degrees about the container's x, y and z, applied in the order z, x, y.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  nullable: true
                                  type: array
                                size:
                                  description: Its width and height.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 2
                                  minItems: 2
                                  type: array
                                to:
                                  description: Where it leads.
                                  properties:
                                    center:
                                      description: The middle of the far face, as [x, y, z] in that scope's space.
                                      items:
                                        format: double
                                        type: number
                                      maxItems: 3
                                      minItems: 3
                                      type: array
                                    rotation:
                                      description: Degrees about that scope's x, y and z, applied in the order z, x, y.
                                      items:
                                        format: double
                                        type: number
                                      maxItems: 3
                                      minItems: 3
                                      nullable: true
                                      type: array
                                    scope:
                                      description: "Everyone goes to this scope: `TEMPLATE/KEY`, or \"\" for the public world."
                                      maxLength: 1024
                                      nullable: true
                                      type: string
                                    template:
                                      description: Each party gets an instance of this template.
                                      maxLength: 128
                                      nullable: true
                                      type: string
                                  required:
                                  - center
                                  type: object
                              required:
                              - center
                              - id
                              - size
                              - to
                              type: object
                            maxItems: 256
                            type: array
                          rotation:
                            description: Degrees about the parent's x, y and z, applied in the order z, x, y.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            nullable: true
                            type: array
                          seam:
                            description: >-
                              Marks a passage between two containers, where the planner prefers to divide
                              workers.
                            nullable: true
                            properties:
                              approachMs:
                                default: 500
                                description: How long before a crossing the far side starts to prepare, in milliseconds.
                                format: int32
                                minimum: 0.0
                                type: integer
                              between:
                                description: The ids of the two containers that it joins.
                                items:
                                  type: string
                                maxItems: 2
                                minItems: 2
                                type: array
                              closable:
                                description: A door or a lift can shut the passage, so it need not block the line of sight.
                                type: boolean
                              crossingsPerSecond:
                                description: How many entities cross in the busiest second. Only the validator reads it.
                                format: int32
                                minimum: 0.0
                                nullable: true
                                type: integer
                              maxSpeed:
                                description: >-
                                  The speed of the fastest thing that crosses, in metres a second. Only the
                                  validator reads it.
                                format: double
                                nullable: true
                                type: number
                            required:
                            - between
                            type: object
                          size:
                            description: The full length of the box along its own x, y and z.
                            items:
                              format: double
                              type: number
                            maxItems: 3
                            minItems: 3
                            type: array
                          spawn:
                            description: New players may start here.
                            type: boolean
                          triggers:
                            description: Boxes in which the game reacts to entities.
                            items:
                              description: A box in which the game reacts to entities.
                              properties:
                                center:
                                  description: The middle of the box, as [x, y, z] in the container's space.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                                crosses:
                                  description: The other containers that it is meant to reach into.
                                  items:
                                    type: string
                                  type: array
                                name:
                                  description: Unique among the container's triggers.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                rotation:
                                  description: Degrees about the container's x, y and z, applied in the order z, x, y.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  nullable: true
                                  type: array
                                size:
                                  description: The full length of the box along its own x, y and z.
                                  items:
                                    format: double
                                    type: number
                                  maxItems: 3
                                  minItems: 3
                                  type: array
                              required:
                              - center
                              - name
                              - size
                              type: object
                            type: array
                        required:
                        - center
                        - id
                        - size
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                    retireAfterSeconds:
                      description: >-
                        An instance that has had no player for this long is saved and retired. The
                        default is 300, and 0 is never.
                      format: int32
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - id
                  - parts
                  type: object
                maxItems: 1024
                type: array
            required:
            - containers
            type: object
          status:
            description: What the mesh has made of the world.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Sound: the validator has no error or warning. Ready: this spec is live, and every container has an owner."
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
              containers:
                default: 0
                description: How many of the containers are live, counting from the first.
                format: int32
                minimum: 0.0
                type: integer
              findings:
                description: "What `nebula-mesh world validate` says of the spec: an error, or the first 100 warnings and notes."
                items:
                  description: Something that the validator found.
                  properties:
                    container:
                      description: The id of the container that it is about.
                      nullable: true
                      type: string
                    field:
                      description: The field at fault, such as spec.containers.3.seam.
                      type: string
                    message:
                      description: What is wrong, and how to put it right.
                      type: string
                    reason:
                      description: The rule, in one word.
                      type: string
                    severity:
                      description: A world with an error does not go live. Warnings and notes do not stop it.
                      enum:
                      - error
                      - warning
                      - note
                      type: string
                  required:
                  - field
                  - message
                  - reason
                  - severity
                  type: object
                type: array
              leased:
                default: 0
                description: How many of those have an owner.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: World
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.containers
          message: "clients know containers by position, so they cannot be removed, renamed or reordered: add new ones at the end, or scale every WorkerPool to zero and replace the World"
          rule: >-
            oldSelf.spec.containers.all(i, c, (has(oldSelf.status) && i >=
            oldSelf.status.containers) || (i < size(self.spec.containers) && self.spec.containers[i].id ==
            c.id))
    served: true
    storage: true
    subresources:
      status: {}
