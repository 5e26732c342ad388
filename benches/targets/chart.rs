//! Draws healthy latency against the number stuck.

use plotters::prelude::*;

use crate::figures::Samples;

const PATH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/stuck.svg");

pub fn draw(crowds: &[(usize, Samples)]) {
    let top = crowds.iter().map(|(_, samples)| samples.quantile(0.99)).fold(0.0, f64::max) * 1.3;
    let area = SVGBackend::new(PATH, (640, 320)).into_drawing_area();
    area.fill(&WHITE).unwrap();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(48)
        .build_cartesian_2d((0..crowds.len() - 1).into_segmented(), 0.0..top)
        .unwrap();
    let size = |place: &SegmentValue<usize>| match place {
        SegmentValue::CenterOf(place) => crowds[*place].0.to_string(),
        _ => String::new(),
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().y_max_light_lines(0).y_labels(6).label_style(("sans-serif", 16));
    mesh.x_desc("stuck Executions in the same namespace").y_desc("a healthy run, in ms");
    mesh.x_label_formatter(&size).y_label_formatter(&|ms| format!("{ms:.0}")).draw().unwrap();
    for (name, share, colour) in [("p99", 0.99, RGBColor(213, 94, 0)), ("p50", 0.5, RGBColor(0, 114, 178))] {
        let each = crowds.iter().enumerate();
        let points = each.map(|(place, (_, samples))| (SegmentValue::CenterOf(place), samples.quantile(share)));
        chart.draw_series(LineSeries::new(points.clone(), colour.filled().stroke_width(2)).point_size(3)).unwrap();
        let label = |point: (_, f64)| {
            let text =
                Text::new(format!("{name} {:.1}", point.1), (-26, -20), ("sans-serif", 16).into_font().color(&colour));
            EmptyElement::at(point) + text
        };
        chart.draw_series(points.map(label)).unwrap();
    }
    area.present().unwrap();
    eprintln!("the chart is in {PATH}");
}
