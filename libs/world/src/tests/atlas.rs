use glam::DVec3;
use nebula_wire::ContainerRef;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::*;

fn atlas() -> Atlas {
    let file = "
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: test}
spec:
  containers: [{id: town, center: [0, 0, 0], size: [100, 20, 100]}]
  landscape: {chunkSize: 64}
  scopeTemplates: [{id: dungeon, parts: [{id: interior, center: [0, 5, 0], size: [30, 10, 30]}]}]
";
    Atlas::new(World::new(&parse_world(file).unwrap()).unwrap().into())
}

fn spec(scope: &str, kind: RuntimeKind) -> RuntimeSpec {
    RuntimeSpec { scope: scope.into(), kind }
}

#[test]
fn ids_are_the_protocols() {
    assert_eq!([scope_id(""), scope_id("dungeon/42")], [0, 6740499517553715634]);
    assert_eq!(spec("dungeon/42", RuntimeKind::Part("interior".into())).id(), 8881636461927907212);
    assert_eq!(spec("dungeon/42", RuntimeKind::Chunk([1, -2])).id(), 8022968362337884024);
    assert_eq!(spec("", RuntimeKind::Chunk([1, -2])).lease(), "rt_4398048608254");
    assert_eq!(portal_id("c0", "door"), 16255797727296692739);
    assert_eq!(
        [party_hash("red"), link_id(16255797727296692739, "red")],
        [4658072830267148109, 11852167175782376525]
    );
}

#[test]
fn a_point_belongs_where_a_search_of_every_container_says_for_as_far_as_its_clearance() {
    let (mut atlas, mut random, mut live) = (atlas(), Pcg64::seed_from_u64(1), vec![ContainerRef::Static(0)]);
    let point =
        |random: &mut Pcg64, reach: f64| DVec3::from([(); 3].map(|()| random.random_range(-reach..reach)));
    atlas.insert(&spec("dungeon/42", RuntimeKind::Part("interior".into()))).unwrap();
    for step in 0..400 {
        let kind = match step % 3 {
            0 => RuntimeKind::Chunk([(); 2].map(|()| random.random_range(-4..4))),
            _ => {
                let (center, size) =
                    (point(&mut random, 200.0).into(), (point(&mut random, 40.0) + 41.0).into());
                RuntimeKind::Made(MadeSpec { name: format!("m{step}"), center, size, ..MadeSpec::default() })
            }
        };
        let added = atlas.insert(&spec("", kind)).unwrap();
        live.extend((!live.contains(&added)).then_some(added));
        if let (ContainerRef::Runtime(id), 0) = (live[step % live.len()], step % 2) {
            atlas.remove(id);
            live.retain(|it| *it != ContainerRef::Runtime(id));
        }

        let at = point(&mut random, 300.0);
        let key = |it: &&ContainerRef| {
            atlas.get(**it).map(|found| (found.distance(at).max(0.0), found.rank(), **it))
        };
        let expected = *live.iter().min_by(|a, b| key(a).partial_cmp(&key(b)).unwrap()).unwrap();
        assert_eq!(atlas.container_at(0, at), Some(expected));
        let moved =
            at + point(&mut random, 1.0).normalize() * atlas.clearance(expected, at).clamp(0.0, 1e3) * 0.999;
        assert_eq!(atlas.container_at(0, moved), Some(expected));
    }
}

#[test]
fn a_removed_container_is_in_no_search_and_is_forgotten_in_time_with_its_scope() {
    let mut atlas = atlas();
    let parts: Vec<_> = (0..20_000)
        .map(|key| spec(&format!("dungeon/{key}"), RuntimeKind::Part("interior".into())))
        .collect();
    for part in &parts {
        atlas.insert(part).unwrap();
        atlas.remove(part.id());
    }
    let (oldest, newest) = (&parts[0], &parts[19_999]);
    assert_eq!(atlas.container_at(scope_id(&newest.scope), DVec3::ZERO), None);
    assert_eq!(atlas.frame(ContainerRef::Runtime(newest.id())).origin, DVec3::Y * 5.0);
    assert_eq!((atlas.find(&oldest.lease()), atlas.scope_key(scope_id(&oldest.scope))), (None, ""));
}

#[test]
fn what_cannot_be_is_refused_by_name() {
    let made = |name: &str, size| {
        RuntimeKind::Made(MadeSpec { name: name.into(), size: [size; 3], ..MadeSpec::default() })
    };
    for (scope, kind, cause) in [
        ("", RuntimeKind::Chunk([1 << 20, 0]), "the landscape ends"),
        ("dungeon/1", RuntimeKind::Chunk([0, 0]), "no `landscape`"),
        ("dungeon/1", RuntimeKind::Part("attic".into()), "no part \"attic\""),
        ("dungeon/ 1", made("shed", 1.0), "TEMPLATE/KEY"),
        ("", made("town", 1.0), "is taken"),
        ("", made("shed", f64::NAN), "`size` of \"shed\""),
    ] {
        let error = atlas().check(&spec(scope, kind)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
