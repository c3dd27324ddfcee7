//! The run as one HTML page: faults, leaders, ownership and latency over a common time axis.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Record, Resource};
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
                format!(
                    "<tr class=failed><td>{check}<td>at {}: {}",
                    seconds(found.at_ms),
                    escape(&found.message)
                )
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
        let end_ms = last_event
            .max(record.routes.last().map(|last| last.seen_ms))
            .unwrap_or(0)
            .max(1);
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
        self.shapes += &format!(
            "<text x='{x:.1}' y='{y:.1}' {attributes}>{}</text>",
            escape(text)
        );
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
            let title = format!(
                "{}: {} to {}",
                escape(label),
                seconds(from_ms),
                seconds(to_ms)
            );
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
            let injected = record
                .faults
                .iter()
                .filter(|injected| injected.fault == fault);
            self.row(
                &fault.to_string(),
                injected.map(|e| (e.from_ms, e.to_ms, &*e.target)),
            );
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
        let ends = record
            .leaders
            .iter()
            .skip(1)
            .map(|next| next.from_ms)
            .chain([self.end_ms]);
        let reigns = record.leaders.iter().zip(ends);
        self.row(
            "as clients see it",
            reigns.filter_map(|(reign, to_ms)| {
                Some((reign.from_ms, to_ms, reign.leader.as_deref()?))
            }),
        );
    }

    fn owners(&mut self, record: &Record) {
        self.heading("Owners, as the workers tell it");
        let (mut open, mut rows) = (BTreeMap::new(), BTreeMap::<u32, Vec<_>>::new());
        for entry in record.events.entries() {
            let (process, item) = match &entry.event {
                Event::Acquired { process, item, .. } if item.kind == Kind::Owner => {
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
                rows.entry(item.channel.number).or_default().push((
                    from_ms,
                    entry.at_ms,
                    &*process.node,
                ));
            }
        }
        for ((process, item), from_ms) in open {
            rows.entry(item.channel.number).or_default().push((
                from_ms,
                self.end_ms,
                &*process.node,
            ));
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
        for (micros, label) in [
            (1_000, "1 ms"),
            (10_000, "10 ms"),
            (100_000, "100 ms"),
            (1_000_000, "1 s"),
        ] {
            self.text(10.0, y(micros) + 4.0, "", label);
            self.shapes += &format!(
                "<path d='M{LEFT} {:.0}h{}' stroke='#ddd'/>",
                y(micros),
                self.width
            );
        }
        for (failed, colour) in [(false, COLOURS[0]), (true, RED)] {
            let calls = record.calls.iter();
            let calls = calls.filter(|call| call.answer.is_failure() == failed);
            let dots = calls.map(|call| {
                (
                    self.x(call.sent_us / 1000) as u64 & !1,
                    y(call.answered_us - call.sent_us) as u64 & !1,
                )
            });
            let path: String = BTreeSet::from_iter(dots)
                .iter()
                .map(|(x, y)| format!("M{x} {y}h2"))
                .collect();
            self.shapes += &format!("<path d='{path}' stroke='{colour}' stroke-width='2'/>");
        }
        self.y += PLOT;
    }

    fn rule(&mut self, at_ms: u64, colour: &str) {
        self.shapes += &format!(
            "<path d='M{:.1} 0v{}' stroke='{colour}'/>",
            self.x(at_ms),
            self.y
        );
    }

    fn finish(mut self) -> String {
        for at_ms in (0..self.end_ms).step_by(5000) {
            self.rule(at_ms, "#0002");
            self.text(
                self.x(at_ms),
                self.y + 14.0,
                "text-anchor='middle'",
                &format!("{} s", at_ms / 1000),
            );
        }
        let (width, height) = (LEFT + self.width + 20.0, self.y + 2.0 * ROW);
        format!(
            "<svg width='{width:.0}' height='{height:.0}'>{}</svg>",
            self.shapes
        )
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
