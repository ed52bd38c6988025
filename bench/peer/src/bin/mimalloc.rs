//! The peer, on mimalloc, which serves it better in a crowd.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> bevy::prelude::Result {
    nebula_bench_peer::run()
}
