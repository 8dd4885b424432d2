//! A run as SVG: when its flows ended, and how deep its queues were.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{RunReport, microseconds};

const SIZE: (u32, u32) = (880, 330);
const FONT: &str = "sans-serif";
const BLUE: RGBColor = RGBColor(0x1F, 0x6F, 0xB4);
const ORANGE: RGBColor = RGBColor(0xD9, 0x73, 0x0D);
const GREY: RGBColor = RGBColor(0x66, 0x66, 0x66);
/// The most steps that the distribution is drawn with.
const STEPS: usize = 256;

struct Line {
    name: &'static str,
    colour: RGBColor,
    points: Vec<(f64, f64)>,
}

struct Panel {
    quantity: &'static str,
    highest: f64,
    lines: Vec<Line>,
}

pub fn draw(report: &RunReport, title: &str) -> Result<String> {
    let end_us = 1.05 * microseconds(report.outcome.slowest().max(report.outcome.ideal));
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        whole.fill(&WHITE)?;
        let (left, right) = whole.titled(title, (FONT, 20))?.split_horizontally(SIZE.0 / 2);
        completions(report).draw(&left, end_us)?;
        queues(report, end_us).draw(&right, end_us)?;
        whole.present()?;
    }
    Ok(svg)
}

fn completions(report: &RunReport) -> Panel {
    let (ends_us, ideal_us) = (&report.ends_us, microseconds(report.outcome.ideal));
    let (mut points, mut ended) = (vec![(0.0, 0.0)], 0);
    for step in ends_us.chunks(ends_us.len().div_ceil(STEPS)) {
        let percent = |count: usize| 100.0 * count as f64 / ends_us.len() as f64;
        let time_us = step[step.len() - 1];
        points.extend([(time_us, percent(ended)), (time_us, percent(ended + step.len()))]);
        ended += step.len();
    }
    let ideal = vec![(ideal_us, 0.0), (ideal_us, 100.0)];
    let lines = vec![
        Line { name: "flows", colour: BLUE, points },
        Line { name: "ideal for the slowest", colour: GREY, points: ideal },
    ];
    Panel { quantity: "Flows that have ended, %", highest: 100.0, lines }
}

fn queues(report: &RunReport, end_us: f64) -> Panel {
    let kib = |bytes: u32| f64::from(bytes) / 1024.0;
    let (within, to_hosts) = (report.outcome.queue_depths.iter())
        .map(|(time, within, to_host)| {
            ((microseconds(time), kib(within)), (microseconds(time), kib(to_host)))
        })
        .unzip();
    let highest = kib(report.spec.data_queue_bytes());
    let lines = vec![
        Line { name: "between switches", colour: ORANGE, points: within },
        Line { name: "to a host", colour: BLUE, points: to_hosts },
        Line { name: "full", colour: GREY, points: vec![(0.0, highest), (end_us, highest)] },
    ];
    Panel { quantity: "Deepest queue, KiB", highest: 1.4 * highest, lines }
}

impl Panel {
    fn draw(self, area: &DrawingArea<SVGBackend<'_>, Shift>, end_us: f64) -> Result<()> {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(52)
            .build_cartesian_2d(0.0..end_us, 0.0..self.highest)?;
        let plainly = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .x_labels(6)
            .y_labels(6)
            .x_label_formatter(&plainly)
            .y_label_formatter(&plainly)
            .label_style((FONT, 15))
            .x_desc("Simulated time, µs")
            .y_desc(self.quantity)
            .draw()?;
        for Line { name, colour, points } in self.lines {
            let style = colour.stroke_width(2);
            let sample = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style);
            chart.draw_series(LineSeries::new(points, style))?.label(name).legend(sample);
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14)).draw()?;
        Ok(())
    }
}
