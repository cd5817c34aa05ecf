//! The report as a picture: a row for each engine, and in it a dot for each query.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::error::{Error, Result};
use crate::report::{Ratios, Report, SAFESPARK_QUERIES, SAFESPARK_RANGE};

const FONT: (&str, u32) = ("sans-serif", 15);
const DOT: RGBColor = RGBColor(31, 119, 180);
const BAND: RGBColor = RGBColor(253, 230, 200);

type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub(crate) fn draw(report: &Report) -> Result<String> {
    let mut svg = String::new();
    page(report, &mut svg).map_err(Error::other)?;
    Ok(svg)
}

fn page(report: &Report, svg: &mut String) -> Drawn {
    let mut ratios = report.ratios();
    let height = 130 + 28 * u32::try_from(ratios.len()).unwrap_or(0);
    let page = SVGBackend::with_string(svg, (1100, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let (panels, footer) = page.split_vertically(height - 25);
    let legend =
        format!("Scale factor {}. Bars are geometric means. {}", report.scale, report.notice);
    footer.draw(&Text::new(legend, (10, 5), FONT))?;

    let (left, right) = panels.split_horizontally(550);
    panel(&left, &format!("All {} queries", report.rows.len()), &ratios, None)?;
    for engine in &mut ratios {
        engine.queries.retain(|query, _| SAFESPARK_QUERIES.contains(query));
    }
    panel(
        &right,
        "SafeSpark's eight queries, and its published range",
        &ratios,
        Some(SAFESPARK_RANGE),
    )?;
    page.present()
}

/// The horizontal axis is the ratio's logarithm to base 2.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    ratios: &[Ratios],
    band: Option<(f64, f64)>,
) -> Drawn {
    let (bottom, top) = (-0.5 - ratios.len() as f64 + 1.0, 0.5);
    let logarithms =
        ratios.iter().flat_map(|engine| engine.queries.values()).map(|ratio| ratio.log2());
    let reach =
        logarithms.filter(|x| x.is_finite()).fold(3.0, |reach, x| x.abs().ceil().max(reach));
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(150)
        .build_cartesian_2d(-reach..reach, bottom..top)?;
    let rows = || ratios.iter().enumerate().map(|(index, engine)| (-(index as f64), engine));
    let name = |y: &f64| {
        rows().find(|(row, _)| (row - y).abs() < 0.01).map(|(_, engine)| engine.name.clone())
    };
    if let Some((least, greatest)) = band {
        chart.draw_series([Rectangle::new(
            [(least.log2(), bottom), (greatest.log2(), top)],
            BAND.filled(),
        )])?;
    }
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_labels(7)
        .x_label_formatter(&|x: &f64| format!("{}", x.exp2()))
        .x_desc("Time, as a ratio to plaintext DataFusion")
        .y_labels(ratios.len() + 1)
        .y_label_formatter(&|y| name(y).unwrap_or_default())
        .draw()?;
    for (y, engine) in rows().filter(|(_, engine)| !engine.queries.is_empty()) {
        chart.draw_series(
            engine
                .queries
                .values()
                .map(|ratio| Circle::new((ratio.log2(), y), 3, DOT.mix(0.4).filled())),
        )?;
        let mean = engine.geometric_mean().log2();
        chart.draw_series([PathElement::new(
            [(mean, y - 0.35), (mean, y + 0.35)],
            BLACK.stroke_width(2),
        )])?;
    }
    Ok(())
}
