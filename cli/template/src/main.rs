mod game;

fn main() -> anyhow::Result<()> {
    nebula::run(game::game(), nebula::Args::parse())
}
