//! The page's chart: each ratio to the peer as a bar, and its target as a mark.

use anyhow::Result;
use orc_tests::own_file;
use plotters::prelude::*;

use crate::row::{Target, Verdict};

const FILE: &str = "../docs/benchmarks.svg";
const MET: RGBColor = RGBColor(86, 148, 202);
const SHORT: RGBColor = RGBColor(230, 159, 0);
const FONT: (&str, u32) = ("sans-serif", 15);

pub(crate) fn draw(verdicts: &[Verdict<'_>]) -> Result<()> {
    let with_target = |verdict| match verdict {
        &Verdict { row, ratio, is_met, .. } => match row.target {
            Target::Beats(target) => Some((&row.title, ratio, target, is_met)),
            _ => None,
        },
    };
    let bars: Vec<_> = verdicts.iter().rev().filter_map(with_target).collect();
    let (count, path) = (bars.len() as u32, own_file(FILE));
    let longest = bars.iter().map(|bar| bar.1.max(bar.2)).fold(1.0, f64::max);
    let area = SVGBackend::new(&path, (860, 60 + 22 * count)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(290)
        .build_cartesian_2d((0.5..longest * 2.0).log_scale(), (0..count - 1).into_segmented())?;
    let title = |place: &SegmentValue<u32>| match place {
        SegmentValue::CenterOf(index) => bars[*index as usize].0.clone(),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .y_labels(bars.len())
        .y_label_formatter(&title)
        .x_label_formatter(&|ratio| format!("{ratio}×"))
        .x_desc("Times better than LLVM's ORC. The black mark is the target.")
        .draw()?;
    for (index, &(_, ratio, target, is_met)) in (0..).zip(&bars) {
        let (bottom, top) = (SegmentValue::Exact(index), SegmentValue::Exact(index + 1));
        let colour = if is_met { MET } else { SHORT };
        let mut bar =
            Rectangle::new([(0.5, bottom.clone()), (ratio, top.clone())], colour.filled());
        bar.set_margin(3, 3, 0, 0);
        let label = EmptyElement::at((ratio.max(target), SegmentValue::CenterOf(index)))
            + Text::new(format!("{ratio:.1}×"), (6, -5), FONT);
        let plot = chart.plotting_area();
        plot.draw(&bar)?;
        plot.draw(&PathElement::new([(target, bottom), (target, top)], BLACK.stroke_width(2)))?;
        plot.draw(&label)?;
    }
    Ok(area.present()?)
}
