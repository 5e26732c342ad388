//! Samples, and the rows of the table that is printed.

use std::time::Instant;

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

/// How many milliseconds it takes.
pub async fn time(work: impl Future) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64() * 1000.0
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

impl Target {
    fn judge(self, result: f64, unit: &str) -> String {
        let (words, bound, is_met) = match self {
            Self::AtMost(bound) => ("at most", bound, result <= bound),
            Self::AtLeast(bound) => ("at least", bound, result >= bound),
            Self::None => return String::new(),
        };
        format!("{words} {bound}{unit}{}", if is_met { "" } else { ": **missed**" })
    }
}

/// The two sides of a ratio, a pair for each round.
#[derive(Default)]
pub struct Rounds(pub Vec<(f64, f64)>);

impl Rounds {
    /// Prints each side's median, and the median and the range of the rounds' ratios.
    pub fn print(&self, measure: &str, unit: &str, target: Target) {
        let of = |value: fn(&(f64, f64)) -> f64| Samples(self.0.iter().map(value).collect());
        let (ours, other, ratios) = (of(|pair| pair.0).median(), of(|pair| pair.1).median(), of(|(a, b)| a / b));
        let [ratio, lowest, highest] = [0.5, 0.0, 1.0].map(|share| ratios.quantile(share));
        let (ours, other, verdict) = (rounded(ours), rounded(other), target.judge(ratio, "×"));
        println!("| {measure} | {ours} and {other} {unit} | {ratio:.2}× ({lowest:.2} to {highest:.2}) | {verdict} |");
    }
}

/// Prints a figure that has no other side.
pub fn print(measure: &str, result: f64, unit: &str, target: Target) {
    println!("| {measure} | | {}{unit} | {} |", rounded(result), target.judge(result, unit));
}

/// To about three digits.
fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { [10.0, 100.0].iter().filter(|bound| value < **bound).count() };
    format!("{value:.decimals$}")
}
