use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::STATION;
use crate::{Manifest, Problem, World, WorldSpec, parse_world};

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let clean = parse_world(STATION).unwrap();
    let world = serde_json::json!({"apiVersion": crate::API_VERSION, "kind": "World", "spec": clean});
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [world]});
    let utf16 = format!("\u{feff}{STATION}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 7] = [
        STATION.replace("500", "500.0").into(),
        format!("\u{feff}{STATION}").into(),
        STATION.replace('\n', "\r\n").into(),
        format!("---\n# ours\n---\napiVersion: v1\nkind: Namespace\n---\n{STATION}---\n").into(),
        format!("{world:#}").replace("  ", "\t").into(),
        list.to_string().into(),
        utf16,
    ];
    for file in files {
        assert_eq!(Manifest::parse("f", file).unwrap().world().unwrap(), clean);
    }
}

#[test]
fn each_mistake_gets_its_line_and_cause() {
    let cases = [
        ("      center: [26", "      centre: [26", 10, "unknown key `centre`; did you mean `center`?"),
        ("approachMs", "approach_ms", 8, "did you mean `approachMs`?"),
        ("spec:", "sepc:", 4, "did you mean `spec`?"),
        ("id: plaza", "id: hangar", 9, "\"hangar\" is used twice"),
        ("parent: hangar", "parent: hanger", 7, "\"hanger\", but no container has that id"),
        ("{id: hangar,", "{id: hangar, parent: office,", 6, "hangar -> office -> hangar"),
        ("[hangar, plaza]", "[hangar, piazza]", 8, "\"piazza\""),
        ("      size: [40, 10, 40]", "      size: [40, 0, 40]", 11, "greater than 0"),
        ("      size: [40, 10, 40]", "      size: [40, 10]", 11, "`spec.containers[3].size`"),
        ("      size: [40, 10, 40]\n", "", 9, "missing field `size`"),
        ("id: plaza", "id: rt_5", 9, "reserved"),
        ("v1alpha1", "v1", 1, "must be nebula.mesh/v1alpha1"),
        ("id: plaza", "id: plaza\n      id: again", 10, "duplicate"),
        ("size: [30, 10, 30]", "size: [30, -1, 30]", 13, "\"interior\""),
    ];
    for (from, to, line, cause) in cases {
        let error = parse_world(&STATION.replace(from, to)).unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(cause), "{to:?} gave {error}");
    }
}

#[test]
fn lines_count_from_the_top_of_the_file() {
    let text =
        format!("---\n---\napiVersion: v1\nkind: Namespace\n---\n{}", STATION.replace("spawn", "spwan"));
    assert_eq!(parse_world(&text).unwrap_err().line, Some(11));
    assert_eq!(parse_world(&format!("{STATION}---\n{STATION}")).unwrap_err().line, Some(16));
}

#[test]
fn damaged_files_never_panic() {
    let mut random = Pcg64::seed_from_u64(1);
    let mut refused = 0;
    for _ in 0..400 {
        let mut file = STATION.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..file.len());
            file[at] = b" \n\t-:,[]{}&*!#\"0e\xff"[random.random_range(0..18)];
        }
        refused += usize::from(Manifest::parse("f", file).and_then(|manifest| manifest.world()).is_err());
    }
    assert!(refused > 200);
}

#[test]
fn limits_are_refused() {
    assert!(parse_world(&"[".repeat(100_000)).is_err());

    let mut chain = WorldSpec::grid(6, 1.0);
    for at in 1..36 {
        chain.containers[at].parent = Some(chain.containers[at - 1].id.clone());
    }
    assert!(matches!(World::new(&chain).unwrap_err().problem, Problem::TooDeep(_)));
    assert!(matches!(World::new(&WorldSpec::grid(256, 1.0)).unwrap_err().problem, Problem::TooMany(_)));
}

#[test]
fn a_live_world_can_only_be_appended_to() {
    let full = parse_world(STATION).unwrap();
    let mut shorter = full.clone();
    shorter.containers.pop();
    let mut swapped = full.clone();
    swapped.containers.swap(1, 2);

    assert_eq!(full.check_follows(&shorter), Ok(()));
    let shifted = |id: &str, index| Problem::ShiftedIndex { id: id.into(), index };
    assert_eq!(shorter.check_follows(&full).unwrap_err().problem, shifted("plaza", 3));
    assert_eq!(swapped.check_follows(&full).unwrap_err().problem, shifted("office", 1));
}
