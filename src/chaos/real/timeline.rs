//! The run as one HTML page: faults, leaders, ownership and latency over a common time axis.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Record, Resource};
use super::workload::operator::COLLECTION;
use crate::chaos::checks::Verdict;
use crate::chaos::history::Event;
use crate::model::Kind;

const LEFT: f64 = 130.0;
const ROW: f64 = 20.0;
const PLOT: f64 = 150.0;
const PIXELS_PER_SECOND: f64 = 12.0;
const COLOURS: [&str; 8] = [
    "#4e79a7", "#59a14f", "#b07aa1", "#f28e2b", "#499894", "#9c755f", "#b6992d", "#79706e",
];
const RED: &str = "#d1343a";
const STYLE: &str = "body{font:14px system-ui,sans-serif;margin:2em;color:#222}\
    td{padding:1px 1.5em 1px 0}.failed{color:#d1343a;font-weight:600}\
    svg text{font-size:11px;pointer-events:none}.heading{font-weight:600;font-size:13px}";

pub(super) fn page(record: &Record, seed: u64, verdicts: &[Verdict]) -> String {
    let mut chart = Chart::new(record);
    chart.faults(record);
    chart.leaders(record);
    chart.owners(record);
    chart.latency(record);
    let mut rows = String::new();
    for Verdict {
        check, violation, ..
    } in verdicts
    {
        rows += &match violation {
            None => format!("<tr><td>{check}<td>held"),
            Some(found) => {
                chart.rule(found.at_ms, RED);
                let (at, message) = (seconds(found.at_ms), escape(&found.message));
                format!("<tr class=failed><td>{check}<td>at {at}: {message}")
            }
        };
    }
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>Chaos run {seed}</title>\
         <style>{STYLE}</style><h1>Chaos run with seed {seed}</h1>{}<table>{rows}</table></html>",
        chart.finish()
    )
}

struct Chart {
    shapes: String,
    end_ms: u64,
    width: f64,
    /// The top of the next row.
    y: f64,
}

impl Chart {
    fn new(record: &Record) -> Self {
        let last_event = record.events.entries().last().map(|entry| entry.at_ms);
        let last_routes = record.routes.last().map(|last| last.seen_ms);
        let end_ms = last_event.max(last_routes).unwrap_or(0).max(1);
        let width = (end_ms as f64 / 1000.0 * PIXELS_PER_SECOND).max(1000.0);
        Self {
            shapes: String::new(),
            end_ms,
            width,
            y: 0.0,
        }
    }

    fn x(&self, at_ms: u64) -> f64 {
        LEFT + self.width * at_ms as f64 / self.end_ms as f64
    }

    fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str) {
        let text = escape(text);
        self.shapes += &format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{text}</text>");
    }

    fn heading(&mut self, text: &str) {
        self.y += 1.7 * ROW;
        self.text(0.0, self.y - 6.0, "class='heading'", text);
    }

    /// One row of bars, each from a time to a time, with a label.
    fn row<'a>(&mut self, name: &str, bars: impl IntoIterator<Item = (u64, u64, &'a str)>) {
        let y = self.y;
        self.text(10.0, y + 13.0, "", name);
        for (from_ms, to_ms, label) in bars {
            let (x, width) = (self.x(from_ms), (self.x(to_ms) - self.x(from_ms)).max(1.5));
            let colour = COLOURS[label.bytes().map(usize::from).sum::<usize>() % COLOURS.len()];
            let (from, to) = (seconds(from_ms), seconds(to_ms));
            let title = format!("{}: {from} to {to}", escape(label));
            self.shapes += &format!(
                "<rect x='{x:.1}' y='{y}' width='{width:.1}' height='17' fill='{colour}' stroke='white' \
                 stroke-width='.5'><title>{title}</title></rect>"
            );
            if width > 6.5 * label.len() as f64 + 4.0 {
                self.text(x + 3.0, y + 13.0, "fill='white'", label);
            }
        }
        self.y += ROW;
    }

    fn faults(&mut self, record: &Record) {
        self.heading("Faults");
        for fault in BTreeSet::from_iter(record.faults.iter().map(|injected| injected.fault)) {
            let injected = record.faults.iter().filter(|f| f.fault == fault);
            let bars = injected.map(|f| (f.from_ms, f.to_ms, &*f.target));
            self.row(&fault.to_string(), bars);
        }
        if !record.stalls.is_empty() {
            let stalls = record.stalls.iter().map(|stall| {
                let label = match stall.resource {
                    Resource::Processor => "processor",
                    Resource::Disk => "disk",
                };
                (stall.from_ms, stall.to_ms, label)
            });
            self.row("host stalled", stalls);
        }
        if let Some(raise) = record.raise {
            let [from, to] = [raise.from, raise.to].map(|version| version.to_string());
            let spans = [(0, raise.at_ms, &*from), (raise.at_ms, self.end_ms, &*to)];
            self.row("cluster version", spans);
        }
    }

    fn leaders(&mut self, record: &Record) {
        self.heading("Leader");
        let ends = record.leaders.iter().skip(1).map(|next| next.from_ms);
        let spans = record.leaders.iter().zip(ends.chain([self.end_ms]));
        let bars = spans.filter_map(|(seen, to)| Some((seen.from_ms, to, seen.leader.as_deref()?)));
        self.row("as clients see it", bars);
    }

    fn owners(&mut self, record: &Record) {
        self.heading("Owners, as the workers reported them");
        let (mut open, mut rows) = (BTreeMap::new(), BTreeMap::<u32, Vec<_>>::new());
        for entry in record.events.entries() {
            let (process, item) = match &entry.event {
                Event::Acquired { process, item, .. }
                    if item.kind == Kind::Owner && *item.channel.collection == *COLLECTION =>
                {
                    open.insert((process, item), entry.at_ms);
                    continue;
                }
                Event::Released { process, item } | Event::Lost { process, item } => {
                    (process, Some(item))
                }
                Event::Ended { process } => (process, None),
                _ => continue,
            };
            let ended = open.extract_if(.., |key, _| {
                key.0 == process && item.is_none_or(|item| key.1 == item)
            });
            for ((process, item), from_ms) in ended {
                let bar = (from_ms, entry.at_ms, &*process.node);
                rows.entry(item.channel.number).or_default().push(bar);
            }
        }
        for ((process, item), from_ms) in open {
            let bar = (from_ms, self.end_ms, &*process.node);
            rows.entry(item.channel.number).or_default().push(bar);
        }
        for (channel, bars) in rows {
            self.row(&format!("channel {channel}"), bars);
        }
    }

    /// A dot for each call, from 0.1 ms to 10 s on a logarithmic scale.
    fn latency(&mut self, record: &Record) {
        self.heading("Latency of calls on keys; those that failed are red");
        let top = self.y;
        let y = |micros: u64| {
            top + PLOT * (1.0 - ((micros.max(1) as f64).log10() - 2.0).clamp(0.0, 5.0) / 5.0)
        };
        for (power, label) in (3..).zip(["1 ms", "10 ms", "100 ms", "1 s"]) {
            let (y, width) = (y(10_u64.pow(power)), self.width);
            self.text(10.0, y + 4.0, "", label);
            self.shapes += &format!("<path d='M{LEFT} {y:.0}h{width}' stroke='#ddd'/>");
        }
        for (failed, colour) in [(false, COLOURS[0]), (true, RED)] {
            let calls = record.calls.iter();
            let calls = calls.filter(|call| call.response.is_failure() == failed);
            let dots = BTreeSet::from_iter(calls.map(|call| {
                let (x, y) = (self.x(call.sent_ms()), y(call.answered_us - call.sent_us));
                (x as u64 & !1, y as u64 & !1)
            }));
            let path = String::from_iter(dots.iter().map(|(x, y)| format!("M{x} {y}h2")));
            self.shapes += &format!("<path d='{path}' stroke='{colour}' stroke-width='2'/>");
        }
        self.y += PLOT;
    }

    fn rule(&mut self, at_ms: u64, colour: &str) {
        let (x, height) = (self.x(at_ms), self.y);
        self.shapes += &format!("<path d='M{x:.1} 0v{height}' stroke='{colour}'/>");
    }

    fn finish(mut self) -> String {
        for at_ms in (0..self.end_ms).step_by(5000) {
            self.rule(at_ms, "#0002");
            let label = format!("{} s", at_ms / 1000);
            self.text(self.x(at_ms), self.y + 14.0, "text-anchor='middle'", &label);
        }
        let (width, height) = (LEFT + self.width + 20.0, self.y + 2.0 * ROW);
        let shapes = self.shapes;
        format!("<svg width='{width:.0}' height='{height:.0}'>{shapes}</svg>")
    }
}

fn seconds(at_ms: u64) -> String {
    format!("{:.3} s", at_ms as f64 / 1000.0)
}

/// For the content of an element. No text from outside goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::Violation;

    #[test]
    fn what_a_worker_printed_stays_text() {
        let message = "w1 ended by itself: <script>".to_owned();
        let verdict = Verdict {
            check: "stays-up",
            checked: None,
            violation: Some(Violation { at_ms: 1, message }),
        };
        assert!(page(&Record::default(), 1, &[verdict]).contains("itself: &lt;script>"));
    }
}
