//! The run as one HTML page: its verdict, and then faults, leaders, ownership and latency over a common time axis.

use std::collections::{BTreeMap, BTreeSet};

use super::chart::LongLabel::{Beside, Hidden};
use super::chart::{COLOURS, Chart, RED, escape, seconds};
use super::record::{InjectedFault, Record, Resource};
use super::workload::operator::COLLECTION;
use crate::chaos::checks::{Verdict, Violation};
use crate::chaos::history::Event;
use crate::model::Kind;

const PLOT: f64 = 150.0;
/// A fault that ended this shortly before a violation is named with it.
const RECENT_MS: u64 = 5000;
const STYLE: &str = include_str!("timeline.css");

pub(super) fn page(record: &Record, seed: u64, verdicts: &[Verdict]) -> String {
    let violations = verdicts.iter();
    let violations = violations.filter_map(|v| Some((v.check, v.violation.as_ref()?)));
    let mut violations = Vec::from_iter(violations);
    violations.sort_by_key(|(_, violation)| violation.at_ms);

    let last_event = record.events.entries().last().map(|entry| entry.at_ms);
    let last_routes = record.routes.last().map(|last| last.seen_ms);
    let mut chart = Chart::new(last_event.max(last_routes).unwrap_or(0));
    faults(&mut chart, record);
    leaders(&mut chart, record);
    owners(&mut chart, record);
    latency(&mut chart, record);
    let mut failures = String::new();
    for (number, &(check, violation)) in (1..).zip(&violations) {
        chart.mark(violation.at_ms, number);
        failures += &failure(record, number, check, violation);
    }

    let (tone, verdict) = match (violations.len(), verdicts.len()) {
        (0, all) => ("passed", format!("Passed: all {all} checks held")),
        (failed, all) => ("failed", format!("Failed: {failed} of {all} checks")),
    };
    let (injected, length) = (record.faults.len(), chart.end_ms / 1000);
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>{verdict}, chaos run {seed}</title><style>{STYLE}</style>\
         <header class={tone}><h1>{verdict}</h1><p>Chaos run with seed {seed}: {injected} faults in {length} s</header>\
         <ol>{failures}</ol>{}<div class=tables>{}{}</div></html>",
        chart.finish(),
        check_table(verdicts),
        fault_table(record),
    )
}

/// A violation, with the faults that may have caused it.
fn failure(record: &Record, number: usize, check: &str, violation: &Violation) -> String {
    let at_ms = violation.at_ms;
    let near = record.faults.iter();
    let near = near.filter(|f| f.from_ms <= at_ms && at_ms <= f.to_ms + RECENT_MS);
    let describe = |f: &InjectedFault| {
        let (from, to) = (seconds(f.from_ms), seconds(f.to_ms));
        format!("{} {} ({from} to {to})", f.fault, f.target)
    };
    let near = Vec::from_iter(near.map(describe)).join(", ");
    let near = escape(if near.is_empty() { "none" } else { &near });
    let (at, message) = (seconds(at_ms), escape(&violation.message));
    format!(
        "<li><b class=failed>{check}</b> at <a href='#at-{number}'>{at}</a>: {message}\
         <p class=note>Faults then, or in the {} s before: {near}",
        RECENT_MS / 1000
    )
}

fn check_table(verdicts: &[Verdict]) -> String {
    let row = |verdict: &Verdict| match verdict.violation {
        Some(_) => format!("<tr class=failed><td>{}<td>failed<td>", verdict.check),
        None => {
            let cases = verdict.checked.unwrap_or(0);
            format!("<tr><td>{}<td>held<td>{cases}", verdict.check)
        }
    };
    let rows = String::from_iter(verdicts.iter().map(row));
    format!("<table><caption>Checks</caption><tr><th>Check<th>Result<th>Cases{rows}</table>")
}

fn fault_table(record: &Record) -> String {
    let mut faults = Vec::from_iter(&record.faults);
    faults.sort_by_key(|fault| fault.from_ms);
    let rows = String::from_iter(faults.into_iter().map(|f| {
        let (from, to, target) = (seconds(f.from_ms), seconds(f.to_ms), escape(&f.target));
        format!("<tr><td>{from}<td>{to}<td>{}<td>{target}", f.fault)
    }));
    format!("<table><caption>Faults</caption><tr><th>From<th>To<th>Fault<th>Target{rows}</table>")
}

fn faults(chart: &mut Chart, record: &Record) {
    chart.heading(
        "Faults",
        "One row for each kind, with a lane for each fault that overlaps another",
    );
    for fault in BTreeSet::from_iter(record.faults.iter().map(|injected| injected.fault)) {
        let injected = record.faults.iter().filter(|f| f.fault == fault);
        let bars = injected.map(|f| (f.from_ms, f.to_ms, &*f.target));
        chart.row(&fault.to_string(), Beside, bars);
    }
    if !record.stalls.is_empty() {
        let stalls = record.stalls.iter().map(|stall| {
            let label = match stall.resource {
                Resource::Processor => "processor",
                Resource::Disk => "disk",
            };
            (stall.from_ms, stall.to_ms, label)
        });
        chart.row("host stalled", Hidden, stalls);
    }
    if let Some(raise) = record.raise {
        let [from, to] = [raise.from, raise.to].map(|version| version.to_string());
        let spans = [(0, raise.at_ms, &*from), (raise.at_ms, chart.end_ms, &*to)];
        chart.row("cluster version", Hidden, spans);
    }
}

fn leaders(chart: &mut Chart, record: &Record) {
    chart.heading("Leader", "");
    let ends = record.leaders.iter().skip(1).map(|next| next.from_ms);
    let spans = record.leaders.iter().zip(ends.chain([chart.end_ms]));
    let bars = spans.filter_map(|(seen, to)| Some((seen.from_ms, to, seen.leader.as_deref()?)));
    chart.row("as clients see it", Hidden, bars);
}

fn owners(chart: &mut Chart, record: &Record) {
    chart.heading("Owners", "As the workers reported them. A second lane means that two held a channel at once, as a frozen one may");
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
        let bar = (from_ms, chart.end_ms, &*process.node);
        rows.entry(item.channel.number).or_default().push(bar);
    }
    for (channel, bars) in rows {
        chart.row(&format!("channel {channel}"), Hidden, bars);
    }
}

/// A dot for each call, from 0.1 ms to 10 s on a logarithmic scale.
fn latency(chart: &mut Chart, record: &Record) {
    chart.heading("Latency", "Of calls on keys; those that failed are red");
    let top = chart.reserve(PLOT);
    let y = |micros: u64| {
        top + PLOT * (1.0 - ((micros.max(1) as f64).log10() - 2.0).clamp(0.0, 5.0) / 5.0)
    };
    for (power, label) in (3..).zip(["1 ms", "10 ms", "100 ms", "1 s"]) {
        let y = y(10_u64.pow(power));
        chart.line(y, label, y + 4.0);
    }
    for (failed, colour) in [(false, COLOURS[0]), (true, RED)] {
        let calls = record.calls.iter();
        let calls = calls.filter(|call| call.response.is_failure() == failed);
        let dots = BTreeSet::from_iter(calls.map(|call| {
            let (x, y) = (chart.x(call.sent_ms()), y(call.answered_us - call.sent_us));
            (x as u64 & !1, y as u64 & !1)
        }));
        chart.dots(dots, colour);
    }
}

#[cfg(test)]
mod tests {
    use super::super::fault::Fault;
    use super::*;

    #[test]
    fn the_verdict_comes_first_with_the_faults_of_that_time_and_what_a_worker_printed_stays_text() {
        let fault = |target: &str, from_ms, to_ms| InjectedFault {
            fault: Fault::Kill,
            target: target.into(),
            harmed: Vec::new(),
            from_ms,
            to_ms,
        };
        let record = Record {
            faults: vec![fault("early", 0, 1000), fault("<w1>", 8000, 12_000)],
            ..Record::default()
        };
        let message = "w1 ended by itself: <script>".to_owned();
        let verdict = Verdict {
            check: "stays-up",
            checked: None,
            violation: Some(Violation {
                at_ms: 9000,
                message,
            }),
        };
        let page = page(&record, 1, &[verdict]);
        let (top, _) = page.split_once("<svg").unwrap();
        for text in [
            "<h1>Failed: 1 of 1 checks",
            "itself: &lt;script>",
            "kill &lt;w1>",
        ] {
            assert!(top.contains(text), "no {text} in {top}");
        }
        assert!(!top.contains("early") && !page.contains("<w1>"), "{page}");
    }
}
