//! The CPU time and the memory that an operator has used, by the kernel's account.

use std::time::Duration;

use procfs::process::Process;

use crate::harness::Operator;

pub fn cpu_ms(operator: &Operator) -> f64 {
    let stat = Process::new(operator.pid() as i32).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 * 1000.0 / procfs::ticks_per_second() as f64
}

pub fn resident_mib(operator: &Operator) -> f64 {
    Process::new(operator.pid() as i32).unwrap().status().unwrap().vmrss.unwrap() as f64 / 1024.0
}

/// Waits for a second in which it uses at most one tick of CPU time.
pub async fn until_idle(operator: &Operator) {
    loop {
        let before = cpu_ms(operator);
        tokio::time::sleep(Duration::from_secs(1)).await;
        if cpu_ms(operator) - before <= 10.0 {
            return;
        }
    }
}
