//! The arena's client for browsers.

macro_rules! files {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../web/", $name)))),*]
    };
}

/// The name and the text of each file, for a gateway to serve.
pub const PAGE: &[(&str, &str)] = files![
    "contact.js",
    "controls.js",
    "draw.js",
    "flying.js",
    "game.js",
    "hud.js",
    "icon.svg",
    "index.html",
    "main.js",
    "pen.js",
    "prefabs.js",
    "sprites.js",
    "style.css",
    "walking.js"
];
