//! What is doubtful about a world that is valid: the seam contract, and how its boxes fit together.

mod boxes;
mod growth;
mod layout;
mod reach;
mod seams;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{World, WorldSpec};

/// A review stops here, so that a world with one mistake made everywhere is still answered quickly.
pub const MAX_FINDINGS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// Something that the validator found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// A world with an error does not go live. Warnings and notes do not stop it.
    pub severity: Severity,
    /// The rule, in one word.
    pub reason: String,
    /// The field at fault, such as spec.containers.3.seam.
    pub field: String,
    /// The id of the container that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// What is wrong, and how to put it right.
    pub message: String,
}

impl WorldSpec {
    /// The first error, or else the warnings and then the notes.
    pub fn review(&self) -> Vec<Finding> {
        let world = match World::new(self) {
            Ok(world) => world,
            Err(error) => {
                let index = error.path.strip_prefix("containers.").and_then(|rest| rest.split('.').next());
                let container = index.and_then(|index| self.containers.get(index.parse::<usize>().ok()?));
                return vec![Finding {
                    severity: Severity::Error,
                    reason: "Invalid".into(),
                    field: format!("spec.{}", error.path),
                    container: container.map(|container| container.id.clone()),
                    message: error.to_string(),
                }];
            }
        };
        let mut findings = Review::run(self, &world, &world, "spec".into(), Vec::new());
        for (index, template) in self.scope_templates.iter().enumerate() {
            let level = world.template(&template.id).expect("the world is valid");
            findings = Review::run(
                &template.as_world(),
                level,
                &world,
                format!("spec.scopeTemplates.{index}"),
                findings,
            );
        }
        findings.truncate(MAX_FINDINGS);
        findings.sort_by_key(|finding| finding.severity);
        findings
    }
}

/// Of the public world, or of one template.
struct Review<'a> {
    spec: &'a WorldSpec,
    world: &'a World,
    public: &'a World,
    path: String,
    findings: Vec<Finding>,
}

impl Review<'_> {
    /// Adds to `findings`.
    fn run(
        spec: &WorldSpec,
        world: &World,
        public: &World,
        path: String,
        findings: Vec<Finding>,
    ) -> Vec<Finding> {
        let mut review = Review { spec, world, public, path, findings };
        review.check_layout();
        review.check_reach();
        review.check_seams();
        review.check_portals();
        review.check_landscape();
        review.findings
    }

    fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    fn warn(&mut self, reason: &str, container: usize, field: &str, message: String) {
        self.add(Severity::Warning, reason, container, field, message);
    }

    fn add(&mut self, severity: Severity, reason: &str, container: usize, field: &str, message: String) {
        let is_public = std::ptr::eq(self.world, self.public);
        let list = if is_public { "containers" } else { "parts" };
        if !self.is_full() {
            self.findings.push(Finding {
                severity,
                reason: reason.into(),
                field: format!("{}.{list}.{container}.{field}", self.path),
                container: is_public.then(|| self.spec.containers[container].id.clone()),
                message,
            });
        }
    }
}

/// A length in the unit that suits it.
fn length(metres: f64) -> String {
    match metres {
        ..0.01 => format!("{} mm", tenths(metres * 1000.0)),
        ..1.0 => format!("{:.0} cm", metres * 100.0),
        _ => format!("{} m", tenths(metres)),
    }
}

fn tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
