//! Derive macros of the nebula-mesh game SDK. `nebula-worker` re-exports and documents them.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Field, Fields, LitInt, Result, parse_macro_input};

#[proc_macro_derive(State, attributes(state))]
pub fn derive_state(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    state(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}

#[proc_macro_derive(Value)]
pub fn derive_value(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    value(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}

fn state(input: &DeriveInput) -> Result<TokenStream> {
    let fields = match &input.data {
        Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => &data.fields,
        _ => {
            return Err(Error::new_spanned(
                &input.ident,
                "State is kept by name, so it needs a struct with named fields",
            ));
        }
    };
    if fields.len() > usize::from(u8::MAX) {
        return Err(Error::new_spanned(&input.ident, "State has at most 255 fields; group some in a Value"));
    }
    let (name, members) = (&input.ident, fields.members().collect::<Vec<_>>());
    let names = fields.iter().flat_map(|field| &field.ident).map(ToString::to_string);
    let mut behaviors = Vec::new();
    let sharings = fields.iter().map(|field| sharing(field, &mut behaviors)).collect::<Result<Vec<_>>>()?;
    let (sharings, persistent): (Vec<_>, Vec<_>) = sharings.into_iter().unzip();
    let indexes = (0..members.len()).collect::<Vec<_>>();
    Ok(quote! {
        impl ::nebula::State for #name {
            const TYPE_NAME: &'static str = stringify!(#name);
            const FIELDS: &'static [::nebula::derived::FieldInfo] =
                &[#(::nebula::derived::FieldInfo::new(#names, ::nebula::derived::Sharing::#sharings, #persistent)),*];

            #[inline]
            fn field(&mut self, index: usize) -> &mut dyn ::nebula::derived::Field {
                match index {
                    #(#indexes => &mut self.#members,)*
                    _ => unreachable!("the index comes from FIELDS"),
                }
            }
        }
    })
}

/// Reads from a field's `#[state(..)]` who gets it, and whether it is saved.
/// `behaviors` has the indexes that earlier synced fields took.
fn sharing(field: &Field, behaviors: &mut Vec<u8>) -> Result<(TokenStream, bool)> {
    let (mut kinds, mut sequenced, mut behavior, mut persistent) = (Vec::new(), false, None, false);
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("state")) {
        attribute.parse_nested_meta(|meta| {
            match meta.path.require_ident()?.to_string().as_str() {
                kind @ ("replicated" | "synced" | "owner_only") => kinds.push(kind.to_owned()),
                "sequenced" => sequenced = true,
                "persistent" => persistent = true,
                "behavior" => behavior = Some(meta.value()?.parse::<LitInt>()?.base10_parse::<u8>()?),
                _ => {
                    return Err(meta.error(
                        "expected replicated, synced, owner_only, persistent, sequenced or behavior = N",
                    ));
                }
            }
            Ok(())
        })?;
    }
    let has_options = sequenced || behavior.is_some();
    let sharing = match kinds.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] if !has_options => Ok(quote!(Workers)),
        ["replicated"] if !has_options => Ok(quote!(Replicated)),
        [kind @ ("synced" | "owner_only")] => {
            let behavior = behavior.unwrap_or(behaviors.len() as u8);
            if behaviors.contains(&behavior) {
                return Err(Error::new_spanned(field, format!("an earlier field has behavior = {behavior}")));
            }
            behaviors.push(behavior);
            let owner_only = kind == "owner_only";
            Ok(quote!(Synced { behavior: #behavior, owner_only: #owner_only, sequenced: #sequenced }))
        }
        [] | [_] => Err(Error::new_spanned(field, "sequenced and behavior go with synced or owner_only")),
        _ => Err(Error::new_spanned(field, "choose one of replicated, synced and owner_only")),
    };
    Ok((sharing?, persistent))
}

fn value(input: &DeriveInput) -> Result<TokenStream> {
    let (name, wire) = (&input.ident, quote!(::nebula::derived));
    let (read, write, describe) = match &input.data {
        Data::Struct(data) => {
            let members = data.fields.members().collect::<Vec<_>>();
            let types = data.fields.iter().map(|field| &field.ty);
            let names = members.iter().map(|member| quote!(#member).to_string());
            (
                quote!(Ok(Self { #(#members: r.get()?),* })),
                quote!(#(w.put(&self.#members);)*),
                quote!(#wire::Type::Struct(vec![#((#names, <#types as ::nebula::Value>::describe())),*])),
            )
        }
        Data::Enum(data) if data.variants.iter().all(|variant| matches!(variant.fields, Fields::Unit)) => {
            let variants = data.variants.iter().map(|variant| &variant.ident).collect::<Vec<_>>();
            let read = quote! {
                match r.get::<i32>()? {
                    #(number if number == Self::#variants as i32 => Ok(Self::#variants),)*
                    _ => Err(#wire::DecodeError::Invalid(stringify!(#name))),
                }
            };
            (
                read,
                quote!(w.put(&match self { #(Self::#variants => Self::#variants as i32,)* });),
                quote!(#wire::Type::Enum(vec![#((stringify!(#variants), Self::#variants as i32)),*])),
            )
        }
        _ => {
            return Err(Error::new_spanned(
                name,
                "a Value is a struct, or an enum whose variants have no fields",
            ));
        }
    };
    Ok(quote! {
        impl ::nebula::Value for #name {
            fn describe() -> #wire::Type {
                #describe
            }
        }

        impl #wire::Wire<'_> for #name {
            #[allow(unused_variables)]
            fn read(r: &mut #wire::Reader<'_>) -> ::core::result::Result<Self, #wire::DecodeError> {
                #read
            }
            #[allow(unused_variables)]
            fn write(&self, w: &mut #wire::Writer<'_>) {
                #write
            }
        }
    })
}
