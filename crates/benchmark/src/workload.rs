//! The work that is traced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::table::median;

const LARGE: [u8; 8192] = [0; 8192];

/// Stores the time of one step in `cost`. The median of many short batches leaves out the moments
/// when another task had the CPU.
fn measure(count: u64, mut step: impl FnMut() -> io::Result<()>) -> Result<()> {
    const BATCH: u64 = 100;
    let mut times = Vec::new();
    for _ in 0..count / BATCH {
        let start = Instant::now();
        (0..BATCH).try_for_each(|_| step())?;
        times.push(start.elapsed().as_secs_f64() / BATCH as f64);
    }
    Ok(fs::write("cost", median(&times).to_string())?)
}

pub fn writes(count: u64) -> Result<()> {
    let mut null = File::create("/dev/null")?;
    measure(count, || null.write_all(&LARGE))
}

/// It also leaks one block, which a tool has to find.
pub fn allocations(count: u64) -> Result<()> {
    std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(4321)));
    measure(count, || {
        std::hint::black_box(Box::new([1_u8; 64]));
        Ok(())
    })
}

pub fn deep_writes(count: u64) -> Result<()> {
    /// The frames from `_start` to here, and from `writes` to the system call, make up the rest.
    const ADDED_FRAMES: u32 = 20;
    #[inline(never)]
    fn descend(depth: u32, count: u64) -> Result<()> {
        std::hint::black_box(if depth == 1 { writes(count) } else { descend(depth - 1, count) })
    }
    descend(ADDED_FRAMES, count)
}

pub fn flood(rate: u64) -> Result<()> {
    let (threads, start) = (crate::run::cpus(), Instant::now());
    let write = || -> io::Result<u64> {
        let (mut null, mut made) = (File::create("/dev/null")?, 0);
        while let elapsed @ ..1.0 = start.elapsed().as_secs_f64() {
            // Like a real load, it does not make up for the time in which it could not run.
            for _ in 0..(rate / threads as u64).div_ceil(200) {
                null.write_all(&LARGE)?;
                made += 1;
            }
            thread::sleep(Duration::from_secs_f64(
                (elapsed + 0.005 - start.elapsed().as_secs_f64()).max(0.0),
            ));
        }
        Ok(made)
    };
    let made: io::Result<u64> = thread::scope(|scope| {
        let writers: Vec<_> = (0..threads).map(|_| scope.spawn(write)).collect();
        writers.into_iter().map(|writer| writer.join().expect("a writer")).sum()
    });
    Ok(fs::write("made", made?.to_string())?)
}
