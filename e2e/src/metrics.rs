//! Reading what a process serves at `/metrics`.

use std::process::Command;

use crate::Run;

/// Each series, with its labels, and its value.
#[derive(Debug)]
pub struct Metrics(pub Vec<(String, f64)>);

impl Metrics {
    #[track_caller]
    pub fn scrape(url: &str) -> Self {
        Self::try_scrape(url).expect("the process answers")
    }

    pub fn try_scrape(url: &str) -> Result<Self, String> {
        let page = Command::new("curl")
            .args(["--silent", "--show-error", "--fail", "--noproxy", "*", url])
            .attempt()?;
        Ok(Self::parse(&page))
    }

    pub fn parse(page: &str) -> Self {
        let samples =
            page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        Self(samples.map(|(series, value)| (series.to_owned(), value.parse().expect("a number"))).collect())
    }

    /// The sum of a metric over its labels. The metric must exist.
    #[track_caller]
    pub fn sum(&self, name: &str) -> f64 {
        let series = self.0.iter().filter(|(series, _)| series.split('{').next() == Some(name));
        series.map(|(_, value)| *value).reduce(|a, b| a + b).unwrap_or_else(|| panic!("no metric {name}"))
    }
}
