//! The types that can be sent, and how each is laid out.

use std::fmt;

use nebula_wire::glam::{DVec3, Quat, Vec2, Vec3};
use nebula_wire::{Tick, Wire};
use serde::Serialize;

use super::{EntityId, PlayerId};

/// Something that can be a field, an input or a call: a number, `bool`, `String`, vector or quaternion, a
/// `Vec`, array or `Option` of one, or a type with `#[derive(Value)]`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be sent", note = "add #[derive(Value)] to it")]
pub trait Value: for<'a> Wire<'a> + Send + 'static {
    #[doc(hidden)]
    fn describe() -> Type;
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Type {
    List(Box<Type>),
    Array(Box<Type>, usize),
    Option(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Shared(Box<Type>),
    Lazy(Box<Type>),
    Struct(Vec<(&'static str, Type)>),
    Enum(Vec<(&'static str, i32)>),
    #[serde(untagged)]
    Plain(&'static str),
}

/// Only what decides the bytes, so that renaming a member or adding a variant changes nothing.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(item) => write!(f, "Vec<{item}>"),
            Self::Array(item, length) => write!(f, "[{item}; {length}]"),
            Self::Option(item) => write!(f, "Option<{item}>"),
            Self::Map(key, value) => write!(f, "Map<{key}, {value}>"),
            Self::Shared(value) => write!(f, "Shared<{value}>"),
            Self::Lazy(value) => write!(f, "Lazy<{value}>"),
            Self::Struct(members) => {
                let members: Vec<String> = members.iter().map(|(_, member)| member.to_string()).collect();
                write!(f, "({})", members.join(", "))
            }
            Self::Enum(_) => f.write_str("enum"),
            Self::Plain(name) => f.write_str(name),
        }
    }
}

macro_rules! plain {
    ($($ty:ty),*) => {$(
        impl Value for $ty {
            fn describe() -> Type {
                Type::Plain(stringify!($ty))
            }
        }
    )*};
}
plain!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64, bool, String, ());
plain!(Vec2, Vec3, DVec3, Quat, Tick, EntityId, PlayerId);

impl<T: Value> Value for Vec<T> {
    fn describe() -> Type {
        Type::List(T::describe().into())
    }
}

impl<T: Value + Copy + Default, const N: usize> Value for [T; N] {
    fn describe() -> Type {
        Type::Array(T::describe().into(), N)
    }
}

impl<T: Value> Value for Option<T> {
    fn describe() -> Type {
        Type::Option(T::describe().into())
    }
}
