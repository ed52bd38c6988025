use super::STATION;
use super::level::LEVEL;
use crate::{MAX_FINDINGS, Manifest, Severity, WorldSpec, parse_world};

fn findings(text: &str) -> Vec<String> {
    let manifest = Manifest::parse("f", text.into()).unwrap();
    manifest.place(manifest.world().unwrap().review()).iter().map(ToString::to_string).collect()
}

/// The station with nothing to say about it.
fn sound() -> String {
    STATION.replace("approachMs: 500", "approachMs: 500, closable: true, maxSpeed: 20")
}

#[track_caller]
fn assert_finds(text: &str, expected: &[&str]) {
    let found = findings(text);
    let agree = found.iter().zip(expected).all(|(found, expected)| found.starts_with(expected));
    assert!(agree && found.len() == expected.len(), "{found:#?}");
}

#[test]
fn sound_worlds_have_no_findings() {
    assert_finds(&sound(), &[]);
    assert_finds(LEVEL, &[]);
    assert_eq!(WorldSpec::grid(30, 0.7).review(), []);
}

#[test]
fn a_seam_is_measured() {
    let open = "f:8: warning: the seam \"airlock\" does not occlude: 1024 of 1024 sight lines";
    let speed =
        "f:8: note: the seam \"airlock\" is clean up to 24 m/s; above that expect corrections from 88 cm";
    assert_finds(STATION, &[open, speed]);
    assert_finds(&format!("\u{feff}{}", STATION.replace('\n', "\r\n")), &[open, speed]);

    let cases = [
        (
            "maxSpeed: 20",
            "maxSpeed: 45",
            "is clean up to 24 m/s; at 45 m/s expect corrections of up to 1.7 m",
        ),
        ("approachMs: 500", "approachMs: 20", "asks for 20 ms of approach"),
        ("maxSpeed: 20", "maxSpeed: 20, crossingsPerSecond: 1000", "expects 1000 crossings a second"),
        ("size: [12, 10, 40]", "size: [12, 10, 400]", "is wide enough for 2000 crossings"),
        ("[hangar, plaza]", "[office, plaza]", "ends 28 m short of \"office\""),
    ];
    for (from, to, expected) in cases {
        assert_finds(
            &sound().replace(from, to),
            &[&format!("f:8: warning: the seam \"airlock\" {expected}")],
        );
    }
}

#[test]
fn a_dog_leg_occludes_and_doors_in_line_do_not() {
    let wall = |x: i32, door: i32| {
        let (south, north) = (f64::from(door - 1), f64::from(door + 1));
        let part = |low: f64, high: f64| {
            format!("{{center: [{x}, 2, {}], size: [0.4, 4, {}]}}", (low + high) / 2.0, high - low)
        };
        format!("{}, {}", part(-20.0, south), part(north, 20.0))
    };
    let station = |walls: &[String]| {
        format!("{}  geometry: [{}]\n", sound().replace(" closable: true,", ""), walls.join(", "))
    };
    assert_finds(&station(&[wall(-6, 7), wall(0, -7), wall(6, 7)]), &[]);
    assert_finds(
        &station(&[wall(-6, 7), wall(0, 7), wall(6, 7)]),
        &["f:8: warning: the seam \"airlock\" does not occlude"],
    );
}

#[test]
fn boxes_that_do_not_fit_are_found() {
    let cases = [
        ("[10, 5, 0]", "[7, 5, 0]", "f:17: warning: \"yard\" overlaps \"hall\" by 3 m"),
        ("[10, 5, 0]", "[-10, 5, 0]", "f:17: warning: \"yard\" overlaps \"hall\" entirely"),
        (
            "[10, 5, 0]",
            "[10, 5, 0], rotation: [0, 45, 0]",
            "f:17: warning: \"yard\" overlaps \"hall\" by 4.1 m",
        ),
        ("[10, 5, 0]", "[10.5, 5, 0]", "f:7: warning: there is a gap of 50 cm between \"hall\" and \"yard\""),
        ("[10, 5, 0]", "[110, 5, 0]", "f:17: warning: there is a gap of 100 m between \"yard\" and \"hall\""),
        (
            "id: yard,",
            "id: yard, parent: hall,",
            "f:17: warning: \"yard\" sticks 10 m out of its parent \"hall\"",
        ),
        (
            "[10, 5, 0], size: [20,",
            "[5e4, 5, 0], size: [1e5,",
            "f:17: warning: positions at the edge of \"yard\" step by 3.9 mm",
        ),
    ];
    for (from, to, expected) in cases {
        let found = findings(&LEVEL.replace(from, to));
        assert!(found.first().is_some_and(|first| first.starts_with(expected)), "{to}: {found:#?}");
    }
    let walled = LEVEL
        .replace("[10, 5, 0]", "[10.5, 5, 0]")
        .replace("[0, 2, 8], size: [1, 4, 4]", "[0, 5, 0], size: [1, 10, 20]");
    assert_finds(&walled, &[]);
}

#[test]
fn what_crosses_a_seam_must_say_so() {
    let cases = [
        (
            "size: [4, 2, 2]",
            "size: [7, 2, 2]",
            "f:15: warning: the trigger \"sensor\" of \"hall\" reaches 1.5 m into \"yard\"",
        ),
        (
            "to: [10, -5, 0]",
            "to: [13, -5, 0]",
            "f:16: warning: the link \"ledge\" of \"hall\" runs 3 m in \"yard\"",
        ),
    ];
    for (from, to, expected) in cases {
        assert_finds(&LEVEL.replace(from, to), &[expected]);
        assert_finds(&LEVEL.replace(from, &format!("{to}, crosses: [yard]")), &[]);
    }
    let strayed = LEVEL.replace("position: [0, -4, 0]", "position: [15, -4, 0]");
    assert_finds(&strayed, &["f:14: warning: \"crate\" is listed in \"hall\" but starts in \"yard\""]);
}

#[test]
fn an_error_is_the_only_finding_and_names_its_container() {
    let mut spec = parse_world(STATION).unwrap();
    spec.containers[1].parent = Some("nowhere".into());
    let [finding] = &spec.review()[..] else { panic!() };
    assert_eq!((finding.severity, finding.field.as_str()), (Severity::Error, "spec.containers.1.parent"));
    assert_eq!(finding.container.as_deref(), Some("office"));
}

#[test]
fn a_mistake_made_everywhere_is_cut_short() {
    let mut spec = WorldSpec::grid(60, 10.0);
    spec.containers.iter_mut().for_each(|container| container.size[0] = 9.0);
    assert_eq!(spec.review().len(), MAX_FINDINGS);
}
