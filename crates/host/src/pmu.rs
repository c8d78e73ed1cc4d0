//! The PMUs that sysfs describes, and how their terms become an attr.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use probeline_perf_data::attr::Attr;
use probeline_syntax::event::names;
use probeline_syntax::number;

use super::{cpus, names_in, read_line};

const DEVICES: &str = "/sys/bus/event_source/devices";

/// A source of events that sysfs describes.
pub struct Pmu {
    /// Its name there.
    pub name: String,
    /// The attr's type.
    pub number: u32,
    folder: PathBuf,
}

impl Pmu {
    /// The one with this name, if the machine has it.
    pub fn named(name: &str) -> Option<Self> {
        Self::in_folder(Path::new(DEVICES), name)
    }

    fn in_folder(devices: &Path, name: &str) -> Option<Self> {
        let folder = devices.join(name);
        let number = read_line(folder.join("type")).ok()?.parse().ok()?;
        Some(Self { name: name.to_owned(), number, folder })
    }

    /// All that the machine has.
    pub fn all() -> Vec<Self> {
        names_in(DEVICES).iter().filter_map(|name| Self::named(name)).collect()
    }

    /// The CPUs that it must be opened on, if not all.
    pub fn cpus(&self) -> Option<Vec<u32>> {
        ["cpumask", "cpus"].iter().find_map(|file| cpus::read_list(&self.folder.join(file)).ok())
    }

    /// Whether it belongs to one kind of core. The PMUs of other hardware have a `cpumask` instead.
    pub fn is_of_cores(&self) -> bool {
        self.folder.join("cpus").exists()
    }

    /// The events that it has names for.
    pub fn events(&self) -> Vec<String> {
        // The others are an event's `.unit`, `.scale` and so on.
        names_in(self.folder.join("events"))
            .into_iter()
            .filter(|name| !name.contains('.'))
            .collect()
    }

    /// What one of its events is short for, such as `event=0x3c`.
    pub fn definition(&self, event: &str) -> Option<String> {
        read_line(self.folder.join("events").join(event)).ok()
    }

    /// What a count of the event that `attr` opens is multiplied by, and the unit that it then has.
    pub fn unit(&self, attr: &Attr) -> Option<(f64, String)> {
        self.events().iter().find_map(|event| {
            let (scale, unit) = (
                self.definition(&format!("{event}.scale")),
                self.definition(&format!("{event}.unit")),
            );
            let mut named = Attr::default();
            self.apply(&mut named, event, None).ok()?;
            let is_meant = (named.config, named.config1) == (attr.config, attr.config1)
                && (scale.is_some() || unit.is_some());
            is_meant.then(|| {
                (scale.and_then(|it| it.parse().ok()).unwrap_or(1.0), unit.unwrap_or_default())
            })
        })
    }

    /// The names that its terms can have.
    pub fn terms(&self) -> Vec<String> {
        [names_in(self.folder.join("format")), self.events()].concat()
    }

    /// Applies one term: a field of the config, or the name of an event. False if it is neither.
    pub fn apply(&self, attr: &mut Attr, key: &str, value: Option<&str>) -> Result<bool> {
        if self.set_field(attr, key, value)? {
            return Ok(true);
        }
        // sysfs has only one of a generic event's names, such as cpu-cycles.
        let synonyms = names::synonyms().filter(|names| names.contains(&key)).flatten();
        let definition =
            self.definition(key).or_else(|| synonyms.flat_map(|it| self.definition(it)).next());
        let Some(definition) = definition else { return Ok(false) };
        ensure!(value.is_none(), "'{key}' is an event, and accepts no value");
        for term in definition.split(',') {
            let (field, value) = term.split_once('=').map_or((term, None), |(k, v)| (k, Some(v)));
            // A `?` is left for a term of the user's to fill in.
            let known = value == Some("?") || self.set_field(attr, field, value)?;
            ensure!(known, "the kernel defines '{key}' with the unknown term '{field}'");
        }
        Ok(true)
    }

    fn set_field(&self, attr: &mut Attr, key: &str, value: Option<&str>) -> Result<bool> {
        match read_line(self.folder.join("format").join(key)) {
            Ok(format) => scatter(attr, &format, parse_value(key, value)?)
                .with_context(|| format!("cannot set '{key}'"))
                .map(|()| true),
            Err(_) => set_config(attr, key, value),
        }
    }
}

/// Applies `config`, `config1`, `config2` or `config3`. False for any other key.
pub fn set_config(attr: &mut Attr, key: &str, value: Option<&str>) -> Result<bool> {
    let Some(word) = config_word(attr, key) else { return Ok(false) };
    *word = parse_value(key, value)?;
    Ok(true)
}

fn config_word<'a>(attr: &'a mut Attr, name: &str) -> Option<&'a mut u64> {
    match name {
        "config" => Some(&mut attr.config),
        "config1" => Some(&mut attr.config1),
        "config2" => Some(&mut attr.config2),
        "config3" => Some(&mut attr.config3),
        _ => None,
    }
}

fn parse_value(key: &str, value: Option<&str>) -> Result<u64> {
    value.map_or(Some(1), number::unsigned).with_context(|| format!("'{key}' requires a number"))
}

/// Spreads `value`, lowest bit first, over the bits that a format such as `config:0-7,32-35` names.
fn scatter(attr: &mut Attr, format: &str, value: u64) -> Result<()> {
    let parsed = format
        .split_once(':')
        .and_then(|(word, bits)| Some((config_word(attr, word)?, number::ranges(bits)?)));
    let Some((word, ranges)) = parsed else { bail!("its format '{format}' is not understood") };
    let (mut rest, mut width) = (value, 0);
    for bit in ranges.into_iter().flatten().take_while(|&bit| bit < u64::BITS) {
        *word = *word & !(1 << bit) | (rest & 1) << bit;
        (rest, width) = (rest >> 1, width + 1);
    }
    ensure!(rest == 0, "{value:#x} does not fit in its {width} bits");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_and_named_events_fill_the_configs() {
        let devices = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("type", "4\n"),
            ("cpus", "0-1,4\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/inv", "config:23\n"),
            ("format/ldlat", "config1:0-15\n"),
            ("events/loads", "event=0x1cd,ldlat=3\n"),
            ("events/cpu-cycles", "event=0x3c\n"),
            ("events/loads.scale", "2.5e-1\n"),
            ("events/loads.unit", "MiB\n"),
        ] {
            let path = devices.path().join("cpu").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let pmu = Pmu::in_folder(devices.path(), "cpu").unwrap();
        assert_eq!((pmu.number, pmu.cpus()), (4, Some(vec![0, 1, 4])));

        let mut attr = Attr::default();
        for (key, value) in
            [("loads", None), ("inv", None), ("ldlat", Some("4")), ("config2", Some("9"))]
        {
            assert!(pmu.apply(&mut attr, key, value).unwrap());
        }
        assert_eq!([attr.config, attr.config1, attr.config2], [0x1_0080_00cd, 4, 9]);
        assert_eq!(pmu.unit(&attr), None);
        let loads = Attr { config1: 3, ..Attr::new(4, 0x1_0000_00cd) };
        assert_eq!(pmu.unit(&loads), Some((0.25, "MiB".into())));
        assert!(!pmu.apply(&mut attr, "umask", None).unwrap());
        assert!(pmu.apply(&mut attr, "cycles", None).unwrap() && attr.config == 0x80_003c);
        let error = pmu.apply(&mut attr, "event", Some("0x1000")).unwrap_err();
        assert_eq!(format!("{error:#}"), "cannot set 'event': 0x1000 does not fit in its 12 bits");
    }
}
