//! The CPU time that an operator has used, by the kernel's account.

use procfs::process::Process;

use crate::harness::Operator;

pub fn cpu_ms(operator: &Operator) -> f64 {
    let stat = Process::new(operator.pid() as i32).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 * 1000.0 / procfs::ticks_per_second() as f64
}
