//! The PMUs that sysfs describes, and how their terms become an attr.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use probeline_perf_data::attr::Attr;
use probeline_syntax::event::names;
use probeline_syntax::number;

use super::{cpus, names_in, read_line};

/// The folder that has one for each PMU.
pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// A source of events that sysfs describes.
#[derive(Clone)]
pub struct Pmu {
    /// Its name there.
    pub name: String,
    /// The attr's type.
    pub number: u32,
    folder: PathBuf,
    is_of_cores: bool,
}

/// What a count is multiplied by, and what it then measures.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    /// The factor.
    pub scale: f64,
    /// Such as `MiB`. It is empty for a plain count.
    pub name: String,
}

impl Pmu {
    /// The one with this name, if the machine has it.
    pub fn named(name: &str) -> Option<Self> {
        Self::in_folder(Path::new(DEVICES), name)
    }

    fn in_folder(devices: &Path, name: &str) -> Option<Self> {
        let folder = devices.join(name);
        let number = read_line(folder.join("type")).ok()?.parse().ok()?;
        let is_of_cores = name == "cpu" || folder.join("cpus").exists();
        Some(Self { name: name.to_owned(), number, folder, is_of_cores })
    }

    /// All that the machine has.
    pub fn all() -> Vec<Self> {
        Self::all_in(Path::new(DEVICES))
    }

    /// All that a folder like [`DEVICES`] describes, by name.
    pub fn all_in(devices: &Path) -> Vec<Self> {
        names_in(devices).iter().filter_map(|name| Self::in_folder(devices, name)).collect()
    }

    /// Its name without the number that tells it from others of its kind, as in `uncore_imc_0`.
    pub fn family(&self) -> &str {
        let split = self.name.rsplit_once('_').filter(|(_, suffix)| is_number(suffix));
        split.map_or(&self.name, |(family, _)| family)
    }

    /// Whether `typed` can stand for it. That may be a glob, and may lack its number and `uncore_`.
    pub fn answers_to(&self, typed: &str) -> bool {
        let glob = glob::Pattern::new(typed).ok();
        [Some(&*self.name), self.name.strip_prefix("uncore_")].into_iter().flatten().any(|name| {
            let is_suffix = |rest: &str| is_number(&rest.replacen('_', "", 1));
            name.strip_prefix(typed).is_some_and(is_suffix)
                || glob.as_ref().is_some_and(|glob| glob.matches(name))
        })
    }

    /// The CPUs that it must be opened on, if not all.
    pub fn cpus(&self) -> Option<Vec<u32>> {
        let path = ["cpumask", "cpus"].map(|file| self.folder.join(file));
        // The list is empty while all of its CPUs are offline.
        path.iter().find(|path| path.exists()).map(|path| cpus::read_list(path).unwrap_or_default())
    }

    /// Whether it has the counters of the processor's cores, or of one kind of them.
    pub fn is_of_cores(&self) -> bool {
        self.is_of_cores
    }

    /// Whether it counts for hardware that CPUs share, and so for no task.
    pub fn is_uncore(&self) -> bool {
        self.folder.join("cpumask").exists()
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

    /// The unit of one of its events. It goes with the name, since events that differ only in their
    /// units can have one config.
    pub fn unit(&self, event: &str) -> Option<Unit> {
        let [scale, name] = ["scale", "unit"].map(|it| self.definition(&format!("{event}.{it}")));
        (scale.is_some() || name.is_some()).then(|| Unit {
            scale: scale.and_then(|it| it.parse().ok()).unwrap_or(1.0),
            name: name.unwrap_or_default(),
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
        // sysfs has only one of a generic event's names, such as cpu-cycles, or on arm64 cpu_cycles.
        let synonyms = names::synonyms().filter(|names| names.contains(&key)).flatten();
        let mut spellings = synonyms.flat_map(|name| [name.to_owned(), name.replace('-', "_")]);
        let definition =
            self.definition(key).or_else(|| spellings.find_map(|it| self.definition(&it)));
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

/// A PMU's number can be an address. Fewer hexadecimal digits are more likely a word, as in `cpum_cf`.
fn is_number(text: &str) -> bool {
    let has_letters = !text.chars().all(|it| it.is_ascii_digit());
    text.chars().all(|it| it.is_ascii_hexdigit()) && text.len() > if has_letters { 2 } else { 0 }
}

/// Applies `config`, or one of `config1` to `config4`. False for any other key.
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
        "config4" => Some(&mut attr.config4),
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
        assert_eq!(pmu.unit("cpu-cycles"), None);
        assert_eq!(pmu.unit("loads"), Some(Unit { scale: 0.25, name: "MiB".into() }));
        assert!(!pmu.apply(&mut attr, "umask", None).unwrap());
        assert!(pmu.apply(&mut attr, "cycles", None).unwrap() && attr.config == 0x80_003c);
        let error = pmu.apply(&mut attr, "event", Some("0x1000")).unwrap_err();
        assert_eq!(format!("{error:#}"), "cannot set 'event': 0x1000 does not fit in its 12 bits");
    }

    #[test]
    fn a_name_may_lack_its_number() {
        for (name, family, accepted, refused) in [
            ("uncore_imc_10", "uncore_imc", "uncore_imc imc uncore_i* *mc_1?", "uncore uncore_i i"),
            ("uncore_imc_free_running_0", "uncore_imc_free_running", "imc_free_running", "imc"),
            ("arm_dmc620_10008c400", "arm_dmc620", "arm_dmc620", "arm"),
            ("hisi_l3c2_1", "hisi_l3c2", "hisi_l3c hisi_l3c2", "hisi"),
            ("uncore_arb", "uncore_arb", "arb", "uncore ar"),
            ("cpum_cf", "cpum_cf", "cpum_cf", "cpum"),
            ("cpu_core", "cpu_core", "cpu_*", "cpu"),
        ] {
            let pmu =
                Pmu { name: name.into(), number: 9, folder: PathBuf::new(), is_of_cores: false };
            assert_eq!(pmu.family(), family);
            accepted.split(' ').for_each(|it| assert!(pmu.answers_to(it), "{name} {it}"));
            refused.split(' ').for_each(|it| assert!(!pmu.answers_to(it), "{name} {it}"));
        }
    }
}
