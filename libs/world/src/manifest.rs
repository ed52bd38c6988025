//! Files of Kubernetes-style documents, in YAML or JSON, with errors that name the line.

mod lines;

use std::fmt;
use std::io::Read;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::lines::Lines;
use crate::{Finding, World, WorldError, WorldSpec};

pub const API_VERSION: &str = "nebula.mesh/v1alpha1";
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub file: String,
    pub line: Option<u64>,
    pub container: Option<String>,
    pub cause: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", file_and_line(&self.file, self.line), self.cause)?;
        let unnamed = self.container.as_ref().filter(|id| !self.cause.contains(&format!("{id:?}")));
        unnamed.map_or(Ok(()), |id| write!(f, " (in the container {id:?})"))
    }
}

impl std::error::Error for FileError {}

/// A finding, and where its field stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FileFinding {
    pub file: String,
    pub line: Option<u64>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl fmt::Display for FileFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { severity, message, .. } = &self.finding;
        write!(f, "{}: {}: {message}", file_and_line(&self.file, self.line), severity.as_str())
    }
}

fn file_and_line(file: &str, line: Option<u64>) -> String {
    line.map_or_else(|| file.into(), |line| format!("{file}:{line}"))
}

pub(crate) fn read_bounded(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut source = Vec::new();
    let cause = match std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut source))
    {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => return Ok(source),
        Ok(_) => format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20),
        Err(error) => error.to_string(),
    };
    Err(FileError { file: path.display().to_string(), line: None, container: None, cause })
}

/// Reads the one `World` in `text`, and checks it.
pub fn parse_world(text: &str) -> Result<WorldSpec, FileError> {
    Manifest::parse("world", text.into())?.world()
}

#[derive(Debug)]
pub struct Manifest {
    name: String,
    source: Vec<u8>,
    roots: Vec<Value>,
}

/// One resource in a [`Manifest`].
#[derive(Clone, Debug)]
pub struct Document<'a> {
    manifest: &'a Manifest,
    root: usize,
    /// Leads from the root to this resource, which may be an item of a `List`.
    prefix: String,
    value: &'a Value,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&path.display().to_string(), read_bounded(path)?)
    }

    pub fn parse(name: &str, source: Vec<u8>) -> Result<Self, FileError> {
        let error = |line, cause| FileError { file: name.into(), line, container: None, cause };
        let mut roots: Vec<Value> = parse_documents(&source).map_err(|yaml| {
            error(
                yaml.location().map(|at| at.line()),
                yaml.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            )
        })?;
        roots.iter_mut().for_each(make_whole_numbers_integers);
        Ok(Self { name: name.into(), source, roots })
    }

    /// The resources of nebula-mesh. Those of other API groups may share the file, and are skipped.
    pub fn documents(&self) -> Result<Vec<Document<'_>>, FileError> {
        let mut all = Vec::new();
        for (root, value) in self.roots.iter().enumerate() {
            let document = |prefix, value| Document { manifest: self, root, prefix, value };
            match value["items"].as_array().filter(|_| value["kind"] == "List") {
                Some(items) => {
                    all.extend(items.iter().zip(0..).map(|(item, at)| document(format!("items.{at}"), item)))
                }
                None => all.push(document(String::new(), value)),
            }
        }
        let mut ours = Vec::new();
        for document in all {
            let kind = document.kind();
            match document.value["apiVersion"].as_str() {
                Some(API_VERSION) if !kind.is_empty() => ours.push(document),
                Some(other) if other.starts_with("nebula") && other != API_VERSION => {
                    return Err(document.error("apiVersion", format!("`apiVersion` must be {API_VERSION}")));
                }
                Some(_) if !kind.is_empty() => {}
                _ => {
                    let cause = format!(
                        "each document needs `apiVersion: {API_VERSION}` and a `kind`, such as World"
                    );
                    return Err(document.error("", cause));
                }
            }
        }
        Ok(ours)
    }

    /// The spec of the file's one `World`, checked.
    pub fn world(&self) -> Result<WorldSpec, FileError> {
        let document = self.world_document()?;
        let spec = document.spec()?;
        World::new(&spec)
            .map_err(|WorldError { path, problem }| document.error(&format!("spec.{path}"), problem))?;
        Ok(spec)
    }

    /// Adds the lines to findings about the file's `World`.
    pub fn place(&self, findings: Vec<Finding>) -> Vec<FileFinding> {
        let world = self.world_document().ok().filter(|_| !findings.is_empty());
        let world = world.and_then(|document| Some((Lines::new(&self.source, document.root)?, document)));
        let place = |finding: Finding| FileFinding {
            file: self.name.clone(),
            line: world.as_ref().map(|(lines, document)| lines.find(document.segments(&finding.field))),
            finding,
        };
        findings.into_iter().map(place).collect()
    }

    fn world_document(&self) -> Result<Document<'_>, FileError> {
        let mut worlds = self.documents()?.into_iter().filter(|document| document.kind() == "World");
        let Some(document) = worlds.next() else {
            let cause = format!("no document has `kind: World` and `apiVersion: {API_VERSION}`");
            return Err(FileError { file: self.name.clone(), line: None, container: None, cause });
        };
        if let Some(second) = worlds.next() {
            return Err(second.error("kind", "a mesh has one World, and this is a second"));
        }
        Ok(document)
    }
}

impl Document<'_> {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> Result<&str, FileError> {
        let name = self.value["metadata"]["name"].as_str();
        name.ok_or_else(|| {
            self.error("metadata.name", format!("the {} needs a `metadata.name`", self.kind()))
        })
    }

    /// Reads `spec`, refusing keys that `T` does not have.
    pub fn spec<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, FileError> {
        const TOP_LEVEL: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut keys = self.value.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(key) = keys.find(|key| !TOP_LEVEL.contains(&key.as_str())) {
            return Err(self.error(key, unknown_key(key, TOP_LEVEL)));
        }

        let empty = Value::Object(Default::default());
        let spec = self.value.get("spec").filter(|spec| !spec.is_null()).unwrap_or(&empty);
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path| {
            unknown.get_or_insert_with(|| path.to_string());
        };
        let result = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
        // A misspelt key also makes its field go missing, and the spelling is the cause.
        if let Some(path) = unknown {
            let schema = schemars::schema_for!(T);
            let key = path.rsplit('.').next().unwrap_or_default();
            let cause = unknown_key(key, property_names(schema.as_value()));
            return Err(self.error(&format!("spec.{}", path.replace("?.", "")), cause));
        }
        result.map_err(|error| {
            let path = format!("spec.{}", error.path());
            let path = path.trim_end_matches('.');
            self.error(&path.replace('[', ".").replace(']', ""), format!("`{path}`: {}", error.inner()))
        })
    }

    /// An error at the line of the dotted `path`, or of as much of it as exists.
    pub fn error(&self, path: &str, cause: impl fmt::Display) -> FileError {
        let index = path.strip_prefix("spec.containers.").and_then(|rest| rest.split('.').next());
        let id =
            index.and_then(|index| self.value.pointer(&format!("/spec/containers/{index}/id"))?.as_str());
        FileError {
            file: self.manifest.name.clone(),
            line: Lines::new(&self.manifest.source, self.root).map(|lines| lines.find(self.segments(path))),
            container: id.map(Into::into),
            cause: cause.to_string(),
        }
    }

    fn segments<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.prefix.split('.').chain(path.split('.')).filter(|segment| !segment.is_empty())
    }
}

fn parse_documents<T: DeserializeOwned>(mut source: &[u8]) -> Result<Vec<T>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Room for the largest world.
        budget: serde_saphyr::budget! { max_events: 4_000_000, max_nodes: 2_000_000, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::read_with_options(&mut source, options).collect()
}

/// As kubectl does, so that `500.0` fills an integer field.
fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers_integers),
        _ => {
            if let Some(whole) = value.as_f64().filter(|&number| number == number as i32 as f64) {
                *value = (whole as i32).into();
            }
        }
    }
}

fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |name: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &name.to_lowercase());
    let others = known.into_iter().filter(|name| *name != key);
    match others.map(|name| (distance(name), name)).min().filter(|(distance, _)| *distance <= 2) {
        Some((_, name)) => format!("unknown key `{key}`; did you mean `{name}`?"),
        None => format!("unknown key `{key}`; remove it"),
    }
}

fn property_names(schema: &Value) -> Vec<&str> {
    let definitions = schema["$defs"].as_object().into_iter().flat_map(|definitions| definitions.values());
    let properties =
        definitions.chain([schema]).filter_map(|definition| definition["properties"].as_object());
    properties.flat_map(|properties| properties.keys().map(String::as_str)).collect()
}
