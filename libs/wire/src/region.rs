//! The grid of regions that gateways subscribe to.

use glam::{DVec3, I64Vec3, Vec3};

wire_structs! {
    #[derive(Copy)]
    pub struct Grid {
        edge: Vec3,
        offset: Vec3,
        /// Regions are columns of endless height.
        planar: bool,
    }
}

const COORDINATE_LIMIT: i64 = 1 << 20;
const FAR_MARK: u64 = 1 << 63;
/// Far regions are this many times wider.
const FAR_SHIFT: u32 = 5;

impl Grid {
    pub const STANDARD: Self = Self { edge: Vec3::splat(64.0), offset: Vec3::ZERO, planar: true };

    pub fn matches(&self, other: &Self) -> bool {
        let axes = self.axes().as_vec3();
        self.planar == other.planar
            && (self.edge * axes).abs_diff_eq(other.edge * axes, 0.001)
            && (self.offset * axes).abs_diff_eq(other.offset * axes, 0.001)
    }

    #[inline]
    pub fn cell(&self, point: DVec3) -> I64Vec3 {
        ((point - self.offset.as_dvec3()) / self.edge.as_dvec3() * self.axes()).floor().as_i64vec3()
    }

    #[inline]
    pub fn region(&self, point: DVec3) -> u64 {
        pack_region(self.cell(point))
    }

    /// The corners of a region. They are infinite in height on a planar grid.
    pub fn bounds(&self, region: u64) -> (DVec3, DVec3) {
        let coordinate = |shift: u32| (((region >> shift) << 43) as i64 >> 43) as f64;
        let edge =
            self.edge.as_dvec3() * if region & FAR_MARK == 0 { 1.0 } else { f64::from(1 << FAR_SHIFT) };
        let min = DVec3::new(coordinate(42), coordinate(21), coordinate(0)) * edge + self.offset.as_dvec3();
        let max = min + edge;
        if self.planar { (min.with_y(f64::NEG_INFINITY), max.with_y(f64::INFINITY)) } else { (min, max) }
    }

    /// How far `point` is from the nearest part of a region.
    pub fn distance(&self, region: u64, point: DVec3) -> f64 {
        let (min, max) = self.bounds(region);
        (min - point).max(point - max).max(DVec3::ZERO).length()
    }

    /// Visits the regions that come within `radius` of `point`.
    pub fn around(&self, point: DVec3, radius: f64, mut visit: impl FnMut(u64)) {
        let (low, high) = (self.cell(point - radius), self.cell(point + radius));
        for x in low.x..=high.x {
            for y in low.y..=high.y {
                for z in low.z..=high.z {
                    let region = pack_region(I64Vec3::new(x, y, z));
                    if self.distance(region, point) <= radius {
                        visit(region);
                    }
                }
            }
        }
    }

    #[inline]
    fn axes(&self) -> DVec3 {
        DVec3::new(1.0, if self.planar { 0.0 } else { 1.0 }, 1.0)
    }
}

/// A region's id in the public world.
#[inline]
pub fn pack_region(cell: I64Vec3) -> u64 {
    let (low, high) = (I64Vec3::splat(-COORDINATE_LIMIT), I64Vec3::splat(COORDINATE_LIMIT - 1));
    let (mark, cell) = if cell.clamp(low, high) == cell {
        (0, cell)
    } else {
        (FAR_MARK, (cell >> FAR_SHIFT).clamp(low, high))
    };
    let bits = |coordinate: i64| coordinate as u64 & 0x1F_FFFF;
    mark | bits(cell.x) << 42 | bits(cell.y) << 21 | bits(cell.z)
}

/// SplitMix64's step and finalizer.
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

/// What a scope's region ids are XORed with.
#[inline]
pub fn scope_salt(scope: u64) -> u64 {
    if scope == 0 { 0 } else { mix(scope).max(1) }
}

/// The order-free checksum of a set of regions.
pub fn region_set_hash<'r>(regions: impl IntoIterator<Item = &'r u64>) -> u64 {
    regions.into_iter().fold(0, |hash, region| hash ^ mix(*region))
}
