mod fleet;
mod groups;
mod mesh;
mod placement;
mod scaling;
