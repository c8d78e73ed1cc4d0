//! What a record costs on its way from a ring to a file, with rings in ordinary memory.
//!
//!     cargo bench -p probeline-sys

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use probeline_sys::ring::{HEAD, Ring};
use rustix::fs::{MemfdFlags, memfd_create};

const PAGES: usize = 128;
const RECORD: usize = 96;
/// Each trial moves this much, a quarter of each ring at a time.
const TRIAL: usize = 256 << 20;

fn in_memory() -> io::Result<File> {
    Ok(memfd_create("drain", MemfdFlags::CLOEXEC)?.into())
}

/// The nanoseconds for each record: through the rings, and by plain writes of the same memory.
fn trial(count: usize) -> io::Result<[f64; 2]> {
    let size = PAGES * rustix::param::page_size();
    let (contents, batch) =
        (vec![1; size + rustix::param::page_size()], size / 4 / RECORD * RECORD);
    let (mut rings, mut output) = (Vec::new(), in_memory()?);
    for _ in 0..count {
        let mut memory = in_memory()?;
        memory.write_all(&contents)?;
        memory.write_all_at(&[0; 16], HEAD.into())?;
        rings.push((Ring::map(&memory, PAGES)?, memory, contents.clone()));
    }
    let (rounds, mut spent) = (TRIAL / (count * batch), [Duration::ZERO; 2]);
    for round in 1..=rounds {
        let head = (round * batch) as u64;
        rings
            .iter()
            .try_for_each(|(_, memory, _)| memory.write_all_at(&head.to_ne_bytes(), HEAD.into()))?;
        let start = Instant::now();
        for (ring, ..) in &mut rings {
            assert!(
                ring.drain(|pieces| pieces.into_iter().try_for_each(|it| output.write_all(it)))?
            );
        }
        spent[0] += start.elapsed();
    }
    assert_eq!(output.stream_position()?, (rounds * count * batch) as u64);
    output = in_memory()?;
    let start = Instant::now();
    for round in 0..rounds {
        rings
            .iter()
            .try_for_each(|(.., plain)| output.write_all(&plain[round % 4 * batch..][..batch]))?;
    }
    spent[1] = start.elapsed();
    Ok(spent.map(|time| time.as_nanos() as f64 / (rounds * count * batch / RECORD) as f64))
}

fn main() -> io::Result<()> {
    println!("rings  ns for each {RECORD}-byte record  a plain copy");
    for count in [2, 64, 256] {
        let trials = (0..7).map(|_| trial(count)).collect::<io::Result<Vec<_>>>()?;
        let [drained, copied] = [0, 1].map(|column| {
            let mut times: Vec<_> = trials.iter().map(|trial| trial[column]).collect();
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        println!("{count:5}  {drained:26.1}  {copied:12.1}");
    }
    Ok(())
}
