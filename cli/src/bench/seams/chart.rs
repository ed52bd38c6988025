//! Distributions as SVG: for each value, the share of samples that are greater, on a scale that shows the tail.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::report::Run;
use super::statistics::Tail;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = 520.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 250.0;
const SHARES: [&str; 5] = ["100%", "10%", "1%", "0.1%", "0.01%"];
const DECADES: f64 = SHARES.len() as f64 - 1.0;
/// Told apart with any kind of colour blindness.
const COLOURS: [&str; 6] = ["#000000", "#56b4e9", "#0072b2", "#009e73", "#d55e00", "#cc79a7"];

pub fn draw_all(runs: &[Run], directory: &Path) -> Result<()> {
    let errors: Vec<Tail> = runs.iter().map(|run| run.errors.tail()).collect();
    let first_errors: Vec<Tail> = runs.iter().map(|run| run.first_errors.tail()).collect();
    let each = |pick: fn(&Run) -> &Tail| runs.iter().map(pick).collect::<Vec<_>>();
    let charts = [
        ("error", "Raw prediction error near a crossing", ("cm", 100.0), errors.iter().collect()),
        (
            "first-error",
            "Error of the first prediction near a crossing",
            ("cm", 100.0),
            first_errors.iter().collect(),
        ),
        (
            "stall",
            "Longest stall that an observer saw in a crossing",
            ("ms", 1000.0),
            each(|run| &run.stalls),
        ),
        ("divergence", "Divergence at the flip", ("cm", 100.0), each(|run| &run.divergence)),
        ("latency", "Handover latency", ("ms", 1000.0), each(|run| &run.latency)),
        ("staleness", "Ghost staleness", ("ms", 1000.0), each(|run| &run.staleness)),
    ];
    for (name, title, unit, tails) in charts {
        let file = directory.join(format!("{name}.svg"));
        std::fs::write(&file, draw(title, unit, runs, &tails)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn draw(title: &str, (unit, scale): (&str, f64), runs: &[Run], tails: &[&Tail]) -> Result<String> {
    let least_share = 10_f64.powf(-DECADES);
    let ends = tails.iter().filter_map(|tail| tail.0.iter().find(|(_, above)| *above <= least_share));
    let reach = ends.map(|(value, _)| value * scale).filter(|end| end.is_finite()).fold(1.0, f64::max);
    let mut steps = (-1..9).flat_map(|power| [1.0, 2.0, 5.0].map(|lead| lead * 10_f64.powi(power)));
    let step = steps.find(|step| reach / step < 8.0).unwrap_or(reach);
    let marks = (reach / step).floor() + 1.0;
    let x_of = |value: f64| (LEFT + (RIGHT - LEFT) * value / (marks * step)).min(RIGHT);
    let y_of = |share: f64| TOP - (BOTTOM - TOP) * share.max(least_share).log10() / DECADES;

    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {HEIGHT}\" width=\"{WIDTH}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n<title>{title}</title>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"{LEFT}\" y=\"22\" font-size=\"14\">{title}: share of samples above</text>\n"
    );
    for (decade, label) in (0..).zip(SHARES) {
        let y = y_of(10_f64.powi(-decade));
        writeln!(svg, "<path d=\"M{LEFT} {y:.1}H{RIGHT}\" stroke=\"#ddd\"/>")?;
        writeln!(svg, "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", LEFT - 8.0, y + 4.0)?;
    }
    for value in (0..=marks as u32).map(|mark| (f64::from(mark) * step * 10.0).round() / 10.0) {
        let x = x_of(value);
        writeln!(svg, "<path d=\"M{x:.1} {TOP}V{BOTTOM}\" stroke=\"#ddd\"/>")?;
        writeln!(svg, "<text x=\"{x:.1}\" y=\"{}\" text-anchor=\"middle\">{value}</text>", BOTTOM + 18.0)?;
    }
    writeln!(
        svg,
        "<text x=\"{}\" y=\"{}\" text-anchor=\"middle\">{unit}</text>",
        (LEFT + RIGHT) / 2.0,
        BOTTOM + 38.0
    )?;

    let lines = runs.iter().zip(tails).zip(COLOURS).filter(|((_, tail), _)| !tail.0.is_empty());
    for (place, ((run, tail), colour)) in (0..).zip(lines) {
        let dashes = if run.scenario.without.is_some() { "5 3" } else { "none" };
        let stroke =
            format!("stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\" fill=\"none\"");
        let (mut points, mut last) = (format!("{LEFT},{TOP}"), (LEFT, TOP));
        for (x, y) in tail.0.iter().map(|(value, above)| (x_of(value * scale), y_of(*above))) {
            if last.1 < BOTTOM && (x - last.0 >= 1.5 || y - last.1 >= 1.5 || y == BOTTOM) {
                write!(points, " {x:.0},{:.0} {x:.0},{y:.0}", last.1)?;
                last = (x, y);
            }
        }
        writeln!(svg, "<polyline points=\"{points}\" {stroke}/>")?;
        let y = TOP + 6.0 + 20.0 * f64::from(place);
        writeln!(svg, "<path d=\"M{} {y}h24\" {stroke}/>", RIGHT + 16.0)?;
        writeln!(svg, "<text x=\"{}\" y=\"{}\">{}</text>", RIGHT + 46.0, y + 4.0, run.scenario.name())?;
    }
    Ok(svg + "</svg>\n")
}
