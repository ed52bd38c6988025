//! Values as JSON, for the game's back end. A [`Type`] says how the bytes are laid out, so no game type needs serde.

use nebula_wire::{DecodeError, Reader, Writer};
use serde_json::{Value as Json, json};

use super::value::Type;
use super::{PlayerId, Value};

/// Larger integers do not survive every JSON library, and are written as strings.
const MAX_EXACT: u64 = 1 << 53;

pub(crate) fn to_json<T: Value>(value: &T) -> Json {
    written_as_json(&T::describe(), |w| value.write(w))
}

pub(crate) fn from_json<T: Value>(json: &Json) -> Result<T, String> {
    Reader::new(&T::describe().encode(json)?).get().map_err(|error| error.to_string())
}

/// Null if it is too large to write.
pub(crate) fn written_as_json(layout: &Type, write: impl FnOnce(&mut Writer<'_>)) -> Json {
    let mut bytes = Vec::new();
    let written = Writer::append(&mut bytes, write).ok();
    written.and_then(|()| layout.read(&mut Reader::new(&bytes)).ok()).unwrap_or_default()
}

/// The type and number of a vector's parts.
fn parts_of(plain: &str) -> Option<Type> {
    let (part, count) = match plain {
        "Vec2" => ("f32", 2),
        "Vec3" => ("f32", 3),
        "Quat" => ("f32", 4),
        "DVec3" => ("f64", 3),
        _ => return None,
    };
    Some(Type::Array(Type::Plain(part).into(), count))
}

impl Type {
    fn read(&self, r: &mut Reader<'_>) -> Result<Json, DecodeError> {
        let whole = |number: i128| match i64::try_from(number) {
            Ok(small) if small.unsigned_abs() <= MAX_EXACT => json!(small),
            _ => json!(number.to_string()),
        };
        Ok(match self {
            Self::List(item) => (0..r.get::<u16>()?).map(|_| item.read(r)).collect::<Result<_, _>>()?,
            Self::Array(item, length) => (0..*length).map(|_| item.read(r)).collect::<Result<_, _>>()?,
            Self::Option(item) | Self::Lazy(item) => {
                r.get::<bool>()?.then(|| item.read(r)).transpose()?.into()
            }
            Self::Map(key, value) => {
                let entries =
                    (0..r.get::<u32>()?).map(|_| Ok(json!({"key": key.read(r)?, "value": value.read(r)?})));
                entries.collect::<Result<_, _>>()?
            }
            Self::Shared(value) => {
                json!({"value": value.read(r)?, "members": Vec::<PlayerId>::describe().read(r)?})
            }
            Self::Struct(members) => {
                members.iter().map(|(name, member)| Ok((*name, member.read(r)?))).collect::<Result<_, _>>()?
            }
            Self::Enum(variants) => {
                let number: i32 = r.get()?;
                variants
                    .iter()
                    .find(|variant| variant.1 == number)
                    .map_or(json!(number), |variant| json!(variant.0))
            }
            Self::Plain(plain) => match *plain {
                "u8" => r.get::<u8>()?.into(),
                "u16" => r.get::<u16>()?.into(),
                "u32" => r.get::<u32>()?.into(),
                "i8" => r.get::<i8>()?.into(),
                "i16" => r.get::<i16>()?.into(),
                "i32" => r.get::<i32>()?.into(),
                "u64" | "Tick" => whole(r.get::<u64>()?.into()),
                "i64" => whole(r.get::<i64>()?.into()),
                "EntityId" | "PlayerId" => r.get::<u64>()?.to_string().into(),
                // By way of its shortest digits, so that 0.1 stays 0.1.
                "f32" => r.get::<f32>()?.to_string().parse::<f64>().ok().into(),
                "f64" => r.get::<f64>()?.into(),
                "bool" => r.get::<bool>()?.into(),
                "String" => r.get::<String>()?.into(),
                "()" => Json::Null,
                other => parts_of(other).ok_or(DecodeError::Invalid("type"))?.read(r)?,
            },
        })
    }

    /// The error names the member that is wrong.
    pub(crate) fn encode(&self, json: &Json) -> Result<Vec<u8>, String> {
        let (mut bytes, mut outcome) = (Vec::new(), Ok(()));
        let fits = Writer::append(&mut bytes, |w| outcome = self.write(json, w));
        outcome.and(fits.map_err(|_| "a string or a list is too long".into())).map(|()| bytes)
    }

    fn write(&self, json: &Json, w: &mut Writer<'_>) -> Result<(), String> {
        let items = |item: &Self, items: &[Json], w: &mut Writer<'_>| {
            items
                .iter()
                .enumerate()
                .try_for_each(|(at, it)| item.write(it, w).map_err(|why| format!("item {at}: {why}")))
        };
        match (self, json) {
            (Self::List(item), Json::Array(all)) => items(item, all, w.length::<u16>(all.len())),
            (Self::Array(item, length), Json::Array(all)) if all.len() == *length => items(item, all, w),
            (Self::Option(_), Json::Null) => Ok(()).inspect(|()| _ = w.put(&false)),
            (Self::Option(item), _) => item.write(json, w.put(&true)),
            (Self::Struct(members), Json::Object(_) | Json::Null) => {
                let names = || members.iter().map(|(name, _)| *name);
                let mut given = json.as_object().into_iter().flat_map(|object| object.keys());
                if let Some(unknown) = given.find(|key| !names().any(|name| name == *key)) {
                    return Err(format!(
                        "there is no member {unknown:?}; there are [{}]",
                        Vec::from_iter(names()).join(", ")
                    ));
                }
                let mut write = |(name, member): &(&str, Self)| {
                    member.write(&json[name], w).map_err(|why| format!("{name}: {why}"))
                };
                members.iter().try_for_each(&mut write)
            }
            (Self::Enum(variants), _) => {
                let names = || Vec::from_iter(variants.iter().map(|(name, _)| *name)).join(", ");
                let chosen = variants.iter().find(|(name, _)| json == name);
                chosen
                    .map(|(_, number)| _ = w.put(number))
                    .ok_or_else(|| format!("expected one of {}", names()))
            }
            (Self::Plain(plain), _) => match parts_of(plain) {
                Some(parts) => parts.write(json, w),
                None => write_plain(plain, json, w).ok_or_else(|| self.mismatch(json)),
            },
            _ => Err(self.mismatch(json)),
        }
    }

    fn mismatch(&self, json: &Json) -> String {
        let found: String = json.to_string().chars().take(40).collect();
        let wanted = if let Self::Struct(_) = self { "an object".into() } else { self.to_string() };
        if json.is_null() {
            format!("missing; expected {wanted}")
        } else {
            format!("expected {wanted}, not {found}")
        }
    }
}

fn write_plain(plain: &str, json: &Json, w: &mut Writer<'_>) -> Option<()> {
    let whole = || json.as_number().and_then(|number| number.as_i128());
    let wide = || whole().or_else(|| json.as_str()?.parse().ok());
    match plain {
        "u8" => w.put(&u8::try_from(whole()?).ok()?),
        "u16" => w.put(&u16::try_from(whole()?).ok()?),
        "u32" => w.put(&u32::try_from(whole()?).ok()?),
        "i8" => w.put(&i8::try_from(whole()?).ok()?),
        "i16" => w.put(&i16::try_from(whole()?).ok()?),
        "i32" => w.put(&i32::try_from(whole()?).ok()?),
        "u64" | "Tick" | "EntityId" | "PlayerId" => w.put(&u64::try_from(wide()?).ok()?),
        "i64" => w.put(&i64::try_from(wide()?).ok()?),
        "f32" => w.put(&Some(json.as_f64()? as f32).filter(|number| number.is_finite())?),
        "f64" => w.put(&json.as_f64()?),
        "bool" => w.put(&json.as_bool()?),
        "String" => w.put(&json.as_str()?.to_owned()),
        "()" => json.as_null().map(|()| w)?,
        _ => return None,
    };
    Some(())
}

#[cfg(test)]
mod tests {
    use nebula_wire::Tick;
    use nebula_wire::glam::{DVec3, Quat, Vec2, Vec3};
    use nebula_wire::mix;

    use super::*;
    use crate::{EntityId, Value};

    #[derive(Debug, PartialEq, Value)]
    enum Rarity {
        Common,
        Rare = 5,
    }

    #[derive(Debug, PartialEq, Value)]
    struct Small(u8, u16, u32, i8, i16, i32, bool, f64, Tick, ());

    #[derive(Debug, PartialEq, Value)]
    struct Gift {
        name: String,
        weight: f32,
        rarity: Rarity,
        serials: Vec<u64>,
        debt: i64,
        from: Option<EntityId>,
        small: Option<Small>,
        flat: Vec2,
        at: [Vec3; 1],
        far: DVec3,
        turn: Quat,
    }

    fn gift() -> Json {
        json!({
            "name": "é\u{0}", "weight": 0.1, "rarity": "Rare", "serials": [1, u64::MAX.to_string()], "debt": -5,
            "from": "7", "flat": [1.0, 2.0], "at": [[1.0, 2.0, 3.0]], "far": [1e7, 0.001, 0.0], "turn": [0.0, 0.0, 0.0, 1.0],
            "small": {"0": 1, "1": 2, "2": 3, "3": -4, "4": -5, "5": -6, "6": true, "7": 0.5, "8": 9, "9": null},
        })
    }

    fn with(member: &str, value: Json) -> Result<Gift, String> {
        let mut json = gift();
        json[member] = value;
        from_json(&json)
    }

    #[test]
    fn every_kind_of_value_goes_to_json_and_back() {
        let read: Gift = from_json(&gift()).unwrap();
        assert_eq!(
            (read.serials[1], read.from, &read.rarity, read.far.y),
            (u64::MAX, Some(EntityId(7)), &Rarity::Rare, 0.001)
        );
        assert_eq!(to_json(&read), gift());
    }

    #[test]
    fn an_error_names_the_member() {
        let error = |member, value| with(member, value).unwrap_err();
        assert_eq!(error("serials", json!([1, -1])), "serials: item 1: expected u64, not -1");
        assert_eq!(error("weight", json!(1e300)), "weight: expected f32, not 1e+300");
        assert_eq!(error("name", Json::Null), "name: missing; expected String");
        assert_eq!(error("rarity", json!("Epic")), "rarity: expected one of Common, Rare");
        assert_eq!(error("name", json!("x".repeat(70_000))), "a string or a list is too long");
        assert!(
            error("wieght", json!(1)).starts_with("there is no member \"wieght\"; there are [name, weight,")
        );
    }

    #[test]
    fn any_member_swapped_for_another_is_refused_or_reads_back_the_same() {
        let Json::Object(members) = gift() else { unreachable!() };
        let pick = |seed: u64| members.iter().nth(mix(seed) as usize % members.len()).unwrap();
        for seed in 0..500 {
            if let Ok(read) = with(pick(2 * seed).0, pick(2 * seed + 1).1.clone()) {
                assert_eq!(from_json(&to_json(&read)), Ok(read), "seed {seed}");
            }
        }
    }
}
