mod fleet;
mod mesh;
mod placement;
mod scaling;
