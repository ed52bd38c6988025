//! Finds the line of a field. The file is parsed a second time for this, so a good file pays nothing.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The lines of one document.
pub(super) struct Lines(Spanned<Outline>);

impl Lines {
    pub fn new(source: &[u8], root: usize) -> Option<Self> {
        super::parse_documents(source).ok()?.into_iter().nth(root).map(Self)
    }

    /// The line of as much of `path` as exists.
    pub fn find<'a>(&self, path: impl Iterator<Item = &'a str>) -> u64 {
        let (mut line, mut outline) = (self.0.referenced.line(), &self.0.value);
        for segment in path {
            let item = segment.parse().ok().and_then(|index: usize| outline.0.get(index));
            let Some(child) = item.into_iter().chain(&outline.0).find(|child| child.key == segment) else {
                break;
            };
            (line, outline) = (child.line, &child.outline);
        }
        line
    }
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
