//! Rows of bars over a common time axis, as SVG. Bars that overlap get lanes of their own.

const NAMES_WIDTH: f64 = 130.0;
/// Room for the label of a bar at the very end.
const MARGIN: f64 = 90.0;
const ROW: f64 = 20.0;
const PIXELS_PER_SECOND: f64 = 12.0;
const PIXELS_PER_LETTER: f64 = 6.5;
pub(super) const COLOURS: [&str; 8] = [
    "#41699b", "#3f8436", "#96598a", "#c0650b", "#2f7f7b", "#8a614a", "#8c7414", "#6b6361",
];
pub(super) const RED: &str = "#d1343a";

/// From a time to a time, with a label.
pub(super) type Bar<'a> = (u64, u64, &'a str);

/// What becomes of a label that is wider than its bar.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LongLabel {
    /// It goes after the bar, and keeps the next bar out of that lane.
    Beside,
    /// It is only in the tooltip, so that a second lane always means an overlap in time.
    Hidden,
}

pub(super) struct Chart {
    /// The rows' names, which stay in view while the shapes scroll.
    names: String,
    shapes: String,
    pub end_ms: u64,
    width: f64,
    /// The top of the next row.
    y: f64,
}

impl Chart {
    pub fn new(end_ms: u64) -> Self {
        let end_ms = end_ms.max(1);
        Self {
            names: String::new(),
            shapes: String::new(),
            end_ms,
            width: (end_ms as f64 / 1000.0 * PIXELS_PER_SECOND).max(1000.0),
            y: 0.0,
        }
    }

    pub fn x(&self, at_ms: u64) -> f64 {
        10.0 + self.width * at_ms as f64 / self.end_ms as f64
    }

    /// Each heading has the time axis under it, so that no row is far from one.
    pub fn heading(&mut self, title: &str, note: &str) {
        self.y += 1.6 * ROW;
        self.names += &text(0.0, self.y - 4.0, "class='heading'", title);
        self.shapes += &text(10.0, self.y - 4.0, "class='note'", note);
        for at_ms in self.ticks() {
            let label = format!("{} s", at_ms / 1000);
            self.shapes += &text(self.x(at_ms) + 3.0, self.y + 11.0, "class='tick'", &label);
        }
        self.y += 0.8 * ROW;
    }

    pub fn row<'a>(
        &mut self,
        name: &str,
        long: LongLabel,
        bars: impl IntoIterator<Item = Bar<'a>>,
    ) {
        let mut bars = Vec::from_iter(bars);
        bars.sort_unstable();
        // Where each lane is free from.
        let mut lanes = vec![0.0];
        for (from_ms, to_ms, label) in bars {
            let (x, end) = (self.x(from_ms), self.x(to_ms));
            let width = (end - x).max(1.5);
            let needed = PIXELS_PER_LETTER * label.len() as f64 + 6.0;
            let is_beside = needed > width && long == LongLabel::Beside;
            let lane = lanes.iter().position(|&free| free <= x);
            let lane = lane.unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(lane + 1), 0.0);
            lanes[lane] = if is_beside { x + width + needed } else { end };
            let y = self.y + ROW * lane as f64;
            let colour = COLOURS[label.bytes().map(usize::from).sum::<usize>() % COLOURS.len()];
            let (from, to) = (seconds(from_ms), seconds(to_ms));
            let title = escape(&format!("{name}, {label}: {from} to {to}"));
            self.shapes += &format!(
                "<rect x='{x:.1}' y='{y}' width='{width:.1}' height='17' rx='2' fill='{colour}' class='bar'>\
                 <title>{title}</title></rect>"
            );
            if is_beside {
                self.shapes += &text(x + width + 3.0, y + 13.0, "", label);
            } else if needed <= width {
                self.shapes += &text(x + 3.0, y + 13.0, "class='inside'", label);
            }
        }
        self.line(self.y - 1.5, name, self.y + 13.0);
        self.y += ROW * lanes.len() as f64;
    }

    /// A line across the chart at `y`, and a name for it.
    pub fn line(&mut self, y: f64, name: &str, name_y: f64) {
        self.names += &text(10.0, name_y, "", name);
        let width = self.width;
        self.shapes += &format!("<path d='M10 {y:.1}h{width}' class='grid'/>");
    }

    /// Reserves room for a plot, and returns its top.
    pub fn reserve(&mut self, height: f64) -> f64 {
        self.y += height;
        self.y - height
    }

    pub fn dots(&mut self, dots: impl IntoIterator<Item = (u64, u64)>, colour: &str) {
        let path = String::from_iter(dots.into_iter().map(|(x, y)| format!("M{x} {y}h2")));
        self.shapes += &format!("<path d='{path}' stroke='{colour}' stroke-width='2'/>");
    }

    /// A red line through all the rows so far, which a link can lead to.
    pub fn mark(&mut self, at_ms: u64, number: usize) {
        let (x, height) = (self.x(at_ms.min(self.end_ms)), self.y);
        self.shapes += &format!(
            "<path id='at-{number}' d='M{x:.1} 0v{height}' stroke='{RED}' stroke-width='1.5'/>"
        );
        self.shapes += &text(x + 4.0, 11.0, "class='failed'", &number.to_string());
    }

    fn ticks(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.end_ms).step_by(5000)
    }

    pub fn finish(self) -> String {
        let (width, height) = (self.width + MARGIN, self.y + ROW);
        let ticks = self
            .ticks()
            .map(|at_ms| format!("M{:.1} {}V{}", self.x(at_ms), 1.6 * ROW, self.y));
        let (grid, names, shapes) = (String::from_iter(ticks), &self.names, &self.shapes);
        format!(
            "<div class=chart tabindex=0><svg class=names width='{NAMES_WIDTH}' height='{height:.0}'>{names}</svg>\
             <svg width='{width:.0}' height='{height:.0}'><path d='{grid}' class='grid'/>{shapes}</svg></div>"
        )
    }
}

fn text(x: f64, y: f64, attributes: &str, text: &str) -> String {
    let text = escape(text);
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{text}</text>")
}

pub(super) fn seconds(at_ms: u64) -> String {
    format!("{:.3} s", at_ms as f64 / 1000.0)
}

/// For the content of an element. No text from outside goes into an attribute.
pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(long: LongLabel, bars: &[Bar]) -> f64 {
        let mut chart = Chart::new(60_000);
        chart.row("kill", long, bars.iter().copied());
        chart.y / ROW
    }

    #[test]
    fn no_bar_covers_another_bar_or_its_label() {
        let apart = [(0, 9000, "m1"), (9000, 20_000, "m2")];
        let overlapping = [(0, 9000, "m1"), (8000, 20_000, "m2"), (1000, 30_000, "w1")];
        let brief = [(0, 10, "a long label"), (20, 30, "w2")];
        assert_eq!(lanes(LongLabel::Beside, &apart), 1.0);
        assert_eq!(lanes(LongLabel::Beside, &overlapping), 3.0);
        assert_eq!(lanes(LongLabel::Hidden, &overlapping), 3.0);
        assert_eq!(lanes(LongLabel::Beside, &brief), 2.0);
        assert_eq!(lanes(LongLabel::Hidden, &brief), 1.0);
    }
}
