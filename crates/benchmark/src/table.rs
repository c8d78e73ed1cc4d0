//! Measurements, and their lines of text.

use anyhow::Result;

/// A tool's name, and how it is measured once.
pub type Entrant<'a> = (&'a str, &'a dyn Fn() -> Result<f64>);

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
}

/// Measures the entrants in turns, and prints each one's median, range, and ratio to the first.
pub fn compare(title: &str, rounds: usize, entrants: &[Entrant]) -> Result<()> {
    let mut results = vec![Vec::new(); entrants.len()];
    for _ in 0..rounds {
        for ((_, measure), own) in entrants.iter().zip(&mut results) {
            own.push(measure()?);
        }
    }
    println!("\n{title}\n{:>45} {:>19} {:>12}", "median", "range", "÷ probeline");
    for ((name, _), own) in entrants.iter().zip(&results) {
        let [least, most] =
            [f64::min, f64::max].map(|pick| own.iter().copied().reduce(pick).unwrap_or(0.0));
        let ratio = Some(median(own) / median(&results[0])).filter(|ratio| ratio.is_finite());
        let (range, ratio) =
            (format!("{least:.1} to {most:.1}"), ratio.map(|it| format!("{it:.2}")));
        println!("  {name:32} {:10.1} {range:>19} {:>12}", median(own), ratio.unwrap_or_default());
    }
    Ok(())
}
