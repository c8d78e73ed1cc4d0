//! Attaches a program to all the functions of a wildcard with one link.

use std::io;

use probeline_symbols::probes::ProbeAddress;
use probeline_sys::bpf::Link;

use super::RunningProgram;
use crate::plan::programs::point::{Point, ProbePoint, c_string};

impl RunningProgram {
    /// Each point comes with the index of its route. The places that the kernel refuses are added to
    /// `failures`. It refuses a whole link for one of them, so they are found by halving.
    pub(super) fn attach_together(
        &mut self,
        points: &[(usize, Point)],
        failures: &mut Vec<(ProbeAddress, anyhow::Error)>,
    ) {
        let Some((_, Point::Probe(first))) = points.first() else { return };
        match self.link(first, points) {
            Ok(link) => self.attached.links.push(link),
            Err(error) if points.len() == 1 => {
                failures.push((first.place(), first.explain(&error)))
            }
            Err(_) => {
                let (front, back) = points.split_at(points.len() / 2);
                self.attach_together(front, failures);
                self.attach_together(back, failures);
            }
        }
    }

    /// All of the points are of the same kind as the first, and in the same file.
    fn link(&self, first: &ProbePoint, points: &[(usize, Point)]) -> io::Result<Link> {
        let place = |(route, point): &(usize, Point)| {
            let Point::Probe(probe) = point else { return None };
            let address = match probe.site.place {
                ProbeAddress::FileOffset(offset) => offset,
                _ => probe.site.address?,
            };
            Some((address, point.cookie(self.first_slot + *route as u32)))
        };
        let places: Vec<_> = points.iter().filter_map(place).collect();
        let Some(file) = &first.file else {
            return self.program.attach_to_functions(&places);
        };
        let _mapping = super::opener::map(file)?;
        self.program.attach_to_offsets(&c_string(file).map_err(io::Error::other)?, &places)
    }
}
