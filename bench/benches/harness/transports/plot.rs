//! The figures as a picture: for each size, top rates above and round trips below.

use super::{RATES, Row, SIZES, short, size_name};
use plotters::coord::Shift;
use plotters::prelude::*;
use std::ops::Range;
use std::path::Path;

const INK: RGBColor = RGBColor(31, 95, 165);

pub(super) fn draw(rows: &[Row], path: &Path) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (1500, 760)).into_drawing_area();
    page.fill(&WHITE)?;
    let panels = page.split_evenly((2, SIZES.len()));
    for (column, size) in SIZES.into_iter().enumerate() {
        let rows: Vec<_> = rows.iter().rev().filter(|row| row.message_bytes == size).collect();
        let title = format!("{}: messages a second", size_name(size));
        panel(&panels[column], &title, &rows, 1e2..1e8, |row| vec![row.messages_per_second])?;
        let title = format!("p50, p99 and p99.9 in µs, at {}/s", short(RATES[0]));
        panel(&panels[SIZES.len() + column], &title, &rows, 1e1..1e5, |row| {
            let times = row.offered.iter().take(1).map(|it| &it.round_trip);
            times.flat_map(|it| [it.p50_us, it.p99_us, it.p999_us].map(|us| us as f64)).collect()
        })?;
    }
    Ok(page.present()?)
}

/// A line of dots for each mode, on a logarithmic scale. Later dots are fainter.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    rows: &[&Row],
    scale: Range<f64>,
    dots: impl Fn(&Row) -> Vec<f64>,
) -> anyhow::Result<()> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(25)
        .y_label_area_size(125)
        .build_cartesian_2d(scale.log_scale(), -1..rows.len() as i32)?;
    let mode = |&line: &i32| rows.get(line as usize).map_or("", |row| row.mode).into();
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .y_labels(rows.len() + 2)
        .y_label_formatter(&mode)
        .x_label_formatter(&|&value| short(value))
        .draw()?;
    for (line, row) in (0..).zip(rows) {
        let dot = |(value, shade)| Circle::new((value, line), 6, INK.mix(shade).filled());
        chart.draw_series(dots(row).into_iter().zip([1.0, 0.55, 0.25]).map(dot))?;
    }
    Ok(())
}
