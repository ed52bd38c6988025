//! Finds the line of a field. The file is parsed a second time for this, so a good file pays nothing.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub(super) fn find<'a>(source: &[u8], root: usize, path: impl Iterator<Item = &'a str>) -> Option<u64> {
    let roots = super::parse_documents::<Spanned<Outline>>(source).ok()?;
    let root = roots.get(root)?;
    let (mut line, mut outline) = (root.referenced.line(), &root.value);
    for segment in path {
        let Some(child) = outline.0.iter().find(|child| child.key == segment) else { break };
        (line, outline) = (child.line, &child.outline);
    }
    Some(line)
}

/// The keys or indexes below a value.
#[derive(Default)]
struct Outline(Vec<Child>);

struct Child {
    key: String,
    line: u64,
    outline: Outline,
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_i64(i64), visit_u64(u64));
    visit_scalars!(visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            self.0.push(Child {
                key: self.0.len().to_string(),
                line: item.referenced.line(),
                outline: item.value,
            });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, outline)) = entries.next_entry::<Spanned<String>, Outline>()? {
            self.0.push(Child { line: key.referenced.line(), key: key.value, outline });
        }
        Ok(self)
    }
}
