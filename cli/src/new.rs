//! `nebula-mesh new`: a small game to start from.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reqwest::Url;

/// Cargo would take a directory with a manifest for a package of its own, and leave out hidden files.
const FILES: [(&str, &str); 9] = [
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    (".dockerignore", include_str!("../template/dockerignore")),
    (".gitignore", include_str!("../template/gitignore")),
    ("Dockerfile", include_str!("../template/Dockerfile")),
    ("README.md", include_str!("../template/README.md")),
    ("src/game.rs", include_str!("../template/src/game.rs")),
    ("src/main.rs", include_str!("../template/src/main.rs")),
    ("values.yaml", include_str!("../template/values.yaml")),
    ("world.yaml", include_str!("../template/world.yaml")),
];
/// It leaves room for what the chart adds to a release's name.
const MAX_NAME_BYTES: usize = 32;
/// Cargo refuses these for a program, or the game depends on them.
const TAKEN_NAMES: [&str; 8] =
    ["anyhow", "build", "deps", "examples", "incremental", "nebula", "nebula-sim", "nebula-worker"];

#[derive(clap::Args)]
pub struct Args {
    /// The directory to make. Its last part names the crate, the image and the Helm release
    #[arg(value_name = "NAME")]
    directory: PathBuf,

    /// The git repository of nebula-mesh, as a URL or a directory [default: the one that this was built from]
    #[arg(long, value_name = "REPOSITORY")]
    sdk: Option<String>,
}

pub fn run(Args { directory, sdk }: Args) -> Result<()> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let is_fit = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.ends_with('-')
        && name.len() <= MAX_NAME_BYTES;
    ensure!(
        is_fit,
        "{name:?} must also name an image and a namespace: use up to {MAX_NAME_BYTES} lowercase letters, digits and hyphens, as in my-game"
    );
    ensure!(!TAKEN_NAMES.contains(&&*name), "Cargo cannot build a game named {name}");
    // A JSON string is a TOML string too.
    let url = serde_json::to_string(sdk_url(sdk)?.as_str())?;

    std::fs::create_dir(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
    std::fs::create_dir(directory.join("src"))?;
    for (file, template) in FILES {
        let (path, text) =
            (directory.join(file), template.replace("GAME_NAME", &name).replace("SDK_URL", &url));
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let shown = directory.display();
    Ok(writeln!(
        std::io::stdout(),
        "made {shown}; in it, try:\n  cargo test\n  nebula-mesh dev -f world.yaml --worker-cmd \"cargo run\" --bots 10"
    )?)
}

/// The SDK is in no registry, where a crate of its name could be anyone's.
fn sdk_url(sdk: Option<String>) -> Result<Url> {
    if let Some(url) = sdk.as_deref().and_then(|sdk| Url::parse(sdk).ok()) {
        return Ok(url);
    }
    let built_from = || Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let checkout = sdk.as_ref().map_or_else(built_from, PathBuf::from).canonicalize().ok();
    let checkout = checkout.filter(|it| it.join(".git").exists() && it.join("worker/Cargo.toml").exists());
    checkout.and_then(|checkout| Url::from_file_path(checkout).ok()).with_context(|| match sdk {
        Some(sdk) => {
            format!("{sdk} is neither a URL, such as ssh://git@HOST/PATH, nor a git checkout of nebula-mesh")
        }
        None => "the source of this program is not here: name nebula-mesh's git repository with --sdk".into(),
    })
}
