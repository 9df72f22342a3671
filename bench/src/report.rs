//! The results, as a table or as JSON.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{
    options::Transport,
    process::Usage,
    run::Run,
    shapes::Parameters,
    tally::{Faults, Time},
};

/// The counters at one moment.
pub struct Sample {
    pub time: Time,
    pub completed: u64,
    pub broker: Option<Usage>,
    pub shard_times: Vec<u64>,
    pub bench: Usage,
}

#[derive(Serialize)]
pub struct Measurement {
    unit: &'static str,
    count: u64,
    seconds: f64,
    per_second: f64,
    latency_microseconds: Option<Latency>,
    pub broker: Option<Cost>,
    /// Near 1, the load generator may be what limits the rate.
    bench_cores: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u64>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

#[derive(Serialize)]
pub struct Cost {
    cpu_nanoseconds_each: Option<f64>,
    cores: f64,
    kernel_share: Option<f64>,
    /// The busiest shard's CPU time, as a multiple of the mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    busiest_shard: Option<f64>,
    pub resident_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes_each: Option<u64>,
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

fn busiest_against_mean(before: &[u64], after: &[u64]) -> Option<f64> {
    let spent = before.iter().zip(after).map(|(from, to)| to.saturating_sub(*from));
    ratio(spent.clone().max()? * spent.len() as u64, spent.sum())
}

impl Measurement {
    pub fn new(unit: &'static str, before: Sample, after: Sample, times: &Histogram<u64>) -> Self {
        let count = after.completed - before.completed;
        let elapsed = after.time - before.time;
        let per_nanosecond = |amount| ratio(amount, elapsed).unwrap_or(0.0);
        let cpu = |from: Usage, to: Usage| to.cpu_nanoseconds.saturating_sub(from.cpu_nanoseconds);
        let quantile = |quantile| times.value_at_quantile(quantile) as f64 / 1e3;
        Self {
            unit,
            count,
            seconds: elapsed as f64 / 1e9,
            per_second: per_nanosecond(count) * 1e9,
            latency_microseconds: (!times.is_empty()).then(|| Latency {
                p50: quantile(0.5),
                p99: quantile(0.99),
                p999: quantile(0.999),
                max: quantile(1.0),
            }),
            broker: before.broker.zip(after.broker).map(|(from, to)| {
                let kernel = to.kernel_ticks.saturating_sub(from.kernel_ticks);
                let user = to.user_ticks.saturating_sub(from.user_ticks);
                Cost {
                    cpu_nanoseconds_each: ratio(cpu(from, to), count),
                    cores: per_nanosecond(cpu(from, to)),
                    kernel_share: ratio(kernel, kernel + user),
                    busiest_shard: busiest_against_mean(&before.shard_times, &after.shard_times),
                    resident_bytes: to.resident_bytes,
                    resident_bytes_each: None,
                }
            }),
            bench_cores: per_nanosecond(cpu(before.bench, after.bench)),
            retries: None,
        }
    }
}

#[derive(Serialize)]
pub struct Report<'a> {
    shape: &'static str,
    pub ok: bool,
    error: Option<String>,
    #[serde(flatten)]
    faults: Faults,
    /// The first is the shape's headline.
    results: Vec<Measurement>,
    transport: Transport,
    parameters: &'a Parameters,
}

impl<'a> Report<'a> {
    pub fn new(run: Run<'a>, outcome: anyhow::Result<()>) -> Self {
        Self {
            shape: run.options.shape.name,
            ok: outcome.is_ok() && run.tally.faults == Faults::default(),
            error: outcome.err().map(|error| format!("{error:#}")),
            faults: run.tally.faults,
            results: run.measurements,
            transport: run.options.target.transport,
            parameters: run.parameters,
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for measurement in &self.results {
            writeln!(f, "{measurement}")?;
        }
        let Faults { lost, repeated, reordered } = self.faults;
        let verdict = if self.ok { "ok" } else { "FAILED" };
        write!(f, "{}: {verdict}", self.shape)?;
        if self.error.is_none() || self.faults != Faults::default() {
            write!(f, ", {lost} lost, {repeated} repeated, {reordered} reordered")?;
        }
        self.error.iter().try_for_each(|error| write!(f, "\n{error}"))
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, count, seconds, per_second, .. } = self;
        writeln!(f, "{unit:<18}{count} in {seconds:.2} s, {per_second:.0}/s")?;
        let mut row = |name: &str, value: String| writeln!(f, "  {name:<16}{value}");
        if let Some(Latency { p50, p99, p999, max }) = self.latency_microseconds {
            let [p50, p99, p999, max] = [p50, p99, p999, max].map(|time| time_text(time * 1e3));
            row("latency", format!("p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}"))?;
        }
        if let Some(retries) = self.retries {
            row("retries", retries.to_string())?;
        }
        if let Some(cost) = &self.broker {
            let cpu = [
                cost.cpu_nanoseconds_each.map(|each| format!("{} each", time_text(each))),
                Some(format!("{:.2} cores", cost.cores)),
                cost.kernel_share.map(|share| format!("{:.0}% in the kernel", share * 100.0)),
                cost.busiest_shard.map(|times| format!("busiest shard {times:.2}× the mean")),
            ];
            row("broker CPU", list(cpu))?;
            let memory = [
                cost.resident_bytes_each.map(|each| format!("{each} bytes each")),
                Some(format!("{:.1} MB resident", cost.resident_bytes as f64 / 1e6)),
            ];
            row("broker memory", list(memory))?;
        }
        row("bench CPU", format!("{:.2} cores", self.bench_cores))
    }
}

fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn time_text(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.2} µs", nanoseconds / 1e3),
        ..1e9 => format!("{:.2} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_shard_is_judged_by_the_measured_time_alone() {
        assert_eq!(busiest_against_mean(&[900, 0, 0, 0], &[910, 50, 10, 10]), Some(2.5));
        assert_eq!(busiest_against_mean(&[7], &[7]), None);
        assert_eq!(busiest_against_mean(&[], &[]), None);
    }
}
