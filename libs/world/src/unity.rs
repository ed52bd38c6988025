//! Reads the service manifest that a Unity build exports.
//!
//! Its `Config` and `Env` can hold secrets. They are never looked at, so no message can repeat them.

use std::collections::BTreeMap;
use std::path::Path;

use glam::{DMat3, DMat4, DQuat, DVec3, EulerRot};
use serde::Deserialize;
use serde_json::Value;

use crate::manifest::read_bounded;
use crate::{ContainerSpec, FileError, World, WorldSpec};

/// A Unity export, as a world.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    pub name: Option<String>,
    /// Its containers keep their order, and so their wire indexes.
    pub world: WorldSpec,
    /// The containers that asked for a worker to themselves.
    pub dedicated: Vec<String>,
    /// What could not be carried over.
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Export {
    version: Option<u32>,
    partitioned: bool,
    world: Grid,
    containers: Vec<Exported>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Grid {
    worldname: String,
    cells: Vec<Cell>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cell {
    coord: Vector,
    scenename: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exported {
    containerid: String,
    index: Option<usize>,
    center: Vector,
    size: Vector,
    cell: Vector,
    iscell: bool,
    transform: Transform,
    hint: Hint,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Transform {
    position: Vector,
    rotation: Vector,
    lossyscale: Option<Vector>,
    matrix: Option<Vec<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hint {
    dedicated: bool,
    affinitygroup: String,
}

/// Also a quaternion.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Vector {
    x: f64,
    y: f64,
    z: f64,
    w: f64,
}

impl Vector {
    fn xyz(self) -> DVec3 {
        DVec3::new(self.x, self.y, self.z)
    }

    fn cell(self) -> [i64; 3] {
        self.xyz().as_i64vec3().into()
    }
}

impl Import {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&path.display().to_string(), &read_bounded(path)?)
    }

    pub fn parse(name: &str, source: &[u8]) -> Result<Self, FileError> {
        let error = |line, cause| FileError { file: name.into(), line, container: None, cause };
        let text =
            decode(source).ok_or_else(|| error(None, "the file is not UTF-8 or UTF-16 text".into()))?;
        let json: Value = serde_json::from_str(&text).map_err(|json| {
            error(Some(json.line() as u64), format!("a Unity manifest is JSON, and this is not: {json}"))
        })?;
        if !json.is_object() {
            return Err(error(None, "a Unity manifest is a JSON object, and this is not".into()));
        }
        let export: Export = serde_path_to_error::deserialize(normalise(json))
            .map_err(|wrong| error(None, format!("`{}`: {}", wrong.path(), wrong.inner())))?;
        export.convert().map_err(|cause| error(None, cause))
    }
}

impl Export {
    fn convert(self) -> Result<Import, String> {
        match self.version {
            Some(1) => {}
            Some(other) => return Err(format!("`Version` is {other}, and only 1 can be read")),
            None => return Err("it has no `Version`; give the nebula-services.json of a Unity build".into()),
        }
        if self.containers.is_empty() {
            return Err("it has no `Containers`; add one to the scene, and export it again".into());
        }
        let grid = if self.partitioned { self.world } else { Grid::default() };
        let scenes: BTreeMap<_, _> =
            grid.cells.iter().map(|cell| (cell.coord.cell(), &cell.scenename)).collect();
        let name = Some(grid.worldname.clone()).filter(|name| !name.is_empty());
        let mut import = Import { name, ..Import::default() };
        for (position, exported) in self.containers.into_iter().enumerate() {
            let id = &exported.containerid;
            if let Some(index) = exported.index.filter(|index| *index != position) {
                return Err(format!(
                    "{id:?} has `Index` {index} but is at position {position} of `Containers`; export it again"
                ));
            }
            let mut container = exported.place(&mut import.warnings)?;
            let scene =
                scenes.get(&exported.cell.cell()).filter(|scene| exported.iscell && !scene.is_empty());
            container.content = scene.map(|scene| (*scene).clone());
            import.world.containers.push(container);
            import.dedicated.extend(exported.hint.dedicated.then(|| id.clone()));
            if !exported.hint.affinitygroup.is_empty() {
                let warning =
                    format!("the `AffinityGroup` of {id:?} is left out: measured crossings stand in");
                import.warnings.push(warning);
            }
        }
        World::new(&import.world).map_err(|error| format!("`{}`: {error}", error.path))?;
        Ok(import)
    }
}

impl Exported {
    /// The box in world space, with the scale taken into its size.
    fn place(&self, warnings: &mut Vec<String>) -> Result<ContainerSpec, String> {
        let id = &self.containerid;
        let matrix = self.transform.matrix().map_err(|count| {
            format!("the `Matrix` of {id:?} has {count} numbers instead of 16; export it again")
        })?;
        let axes = [matrix.x_axis, matrix.y_axis, matrix.z_axis].map(|axis| axis.truncate());
        let scale = DVec3::from(axes.map(DVec3::length));
        // From two axes, so that a mirrored box comes out as a turned one.
        let up = axes[1].normalize_or(DVec3::Y);
        let forward = axes[2].reject_from_normalized(up).normalize_or(up.any_orthonormal_vector());
        let turn = DMat3::from_cols(up.cross(forward), up, forward);
        let (y, x, z) = DQuat::from_mat3(&turn).normalize().to_euler(EulerRot::YXZ);
        let rotation = tidy(DVec3::new(x, y, z).map(f64::to_degrees));

        if self.center.xyz().length() > 1e-3 || !DMat3::from_mat4(matrix).abs_diff_eq(turn, 1e-3) {
            warnings.push(format!(
                "{id:?} is scaled or has a `Center`. Its box is kept, but positions on the wire count from the \
                 box's centre, unscaled; for Unity clients, give it a scale of 1 and a `Center` of 0"
            ));
        }
        Ok(ContainerSpec {
            id: id.clone(),
            center: tidy(matrix.transform_point3(self.center.xyz())),
            size: tidy(self.size.xyz().abs() * scale),
            rotation: Some(rotation).filter(|angles| *angles != [0.0; 3]),
            ..ContainerSpec::default()
        })
    }
}

impl Transform {
    /// The error is the length of a matrix that has the wrong one.
    fn matrix(&self) -> Result<DMat4, usize> {
        match self.matrix.as_deref() {
            Some(rows) if rows.len() == 16 => Ok(DMat4::from_cols_slice(rows).transpose()),
            Some(rows) => Err(rows.len()),
            None => {
                let turn = self.rotation.xyz().extend(self.rotation.w).try_normalize();
                Ok(DMat4::from_scale_rotation_translation(
                    self.lossyscale.map_or(DVec3::ONE, Vector::xyz),
                    turn.map_or(DQuat::IDENTITY, DQuat::from_vec4),
                    self.position.xyz(),
                ))
            }
        }
    }
}

/// Drops the digits that an `f32` gains when it is printed as a double. Adding 0 turns -0 into 0.
fn tidy(vector: DVec3) -> [f64; 3] {
    vector.to_array().map(|value| (value * 1e4).round() / 1e4 + 0.0)
}

/// Keys match in any case, and null stands for the default.
fn normalise(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(normalise).collect(),
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.to_lowercase(), normalise(value))).collect()
        }
        scalar => scalar,
    }
}

fn decode(source: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match source {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}
