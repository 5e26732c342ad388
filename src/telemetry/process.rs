//! Reports the process's CPU time, memory, descriptors and threads, under the names that Prometheus clients usually use.

use procfs::{ProcResult, process::Process};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};

/// Reads the figures from `/proc` at each scrape.
#[derive(Debug)]
pub struct ProcessCollector;

/// A metric's name, its help text and its value.
type ProcessMetric = (&'static str, &'static str, Box<dyn EncodeMetric>);

fn read() -> ProcResult<[ProcessMetric; 5]> {
    let process = Process::myself()?;
    let stat = process.stat()?;
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let gauge = |value: f64| Box::new(ConstGauge::new(value));
    Ok([
        ("process_cpu_seconds", "CPU time spent.", Box::new(ConstCounter::new(seconds(stat.utime + stat.stime)))),
        ("process_resident_memory_bytes", "Resident memory.", gauge((stat.rss * procfs::page_size()) as f64)),
        ("process_open_fds", "Open file descriptors.", gauge(process.fd_count()? as f64)),
        ("process_threads", "Threads.", gauge(stat.num_threads as f64)),
        (
            "process_start_time_seconds",
            "When it started.",
            gauge(procfs::boot_time_secs()? as f64 + seconds(stat.starttime)),
        ),
    ])
}

impl Collector for ProcessCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, help, metric) in read().into_iter().flatten() {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)?;
        }
        Ok(())
    }
}
