//! The CustomResourceDefinitions that are made from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::{ContainerLease, WorkerPool, World};

pub fn definitions() -> [CustomResourceDefinition; 3] {
    [World::crd(), WorkerPool::crd(), ContainerLease::crd()].map(|mut definition| {
        let schemas = definition.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
        schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()).for_each(polish);
        definition
    })
}

fn polish(schema: &mut JSONSchemaProps) {
    // `kubectl explain` wraps lines itself.
    schema.description = schema.description.take().map(|text| text.replace('\n', " "));
    // The API server knows no unsigned format, and would let through what does not fit.
    if schema.format.as_deref() == Some("uint32") {
        schema.format = Some("int32".into());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(polish);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        polish(items);
    }
}

/// A definition as it stands in `crds/`.
pub fn to_yaml(definition: &CustomResourceDefinition) -> String {
    let yaml = serde_saphyr::to_string(definition).expect("a definition is plain data");
    format!("# Generated from operator/src/resources by `nebula-mesh crds --out crds`.\n{yaml}")
}

pub(super) fn conditions_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    #[test]
    fn the_published_definitions_are_current() {
        for definition in definitions() {
            let path =
                format!("{}/../crds/{}.yaml", env!("CARGO_MANIFEST_DIR"), definition.spec.names.plural);
            let published = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
            assert!(published == to_yaml(&definition), "run `cargo run -- crds --out crds`");
            // `kubectl apply` keeps a copy in an annotation, and those are limited.
            assert!(serde_json::to_vec(&definition).unwrap().len() < 262_144, "{}", definition.name_any());
        }
    }
}
