//! Plans events for processors that we do not have, from mock sysfs trees. No event is opened.

use std::cell::OnceCell;
use std::{fs, io};

use probeline_host::capabilities::Capabilities;
use probeline_perf_data::attr::{Attr, pmu};
use rustix::io::Errno;
use tempfile::TempDir;

use super::programs::ProgramPlanner;
use super::{Config, Mode, OutputOptions, events, pmus, sampling};
use crate::event::pmus::{Pmus, Trial};
use crate::event::{Event, Role};
use crate::target::Target;

/// Each line has a PMU's name and its files. All of them get the fields `event` and `umask`.
const HYBRID: &str = "\
    cpu_core type=4 cpus=0-3 events/cpu-cycles=event=0x3c events/slots=umask=4 \
        events/topdown-retiring=umask=0x80 events/topdown-be-bound=umask=0x83
    cpu_atom type=10 cpus=4-5 events/cpu-cycles=event=0x3c events/topdown-retiring=event=0xc2";
const SERVER: &str = "\
    cpu type=4 events/cpu-cycles=event=0x3c events/slots=umask=4 format/wide=config4:0-63 \
        events/topdown-retiring=umask=0x80 events/topdown-be-bound=umask=0x83 \
        events/topdown-total-slots=event=0x3c events/topdown-total-slots.scale=4
    msr type=11 events/tsc=event=0
    power type=12 cpumask=0,8 events/energy-pkg=event=2
    uncore_imc_1 type=21 cpumask=0,8 events/reads=event=4 events/writes=event=5
    uncore_imc_10 type=30 cpumask=0,8 events/reads=event=4 events/writes=event=5
    uncore_imc_free_running_0 type=40 cpumask=0,8 events/data=event=0xff";
const ARM: &str = "armv8_pmuv3_0 type=8 cpus=0-5 events/cpu_cycles=event=0x11";
const BIG_LITTLE: &str = "\
    armv8_cortex_a55 type=8 cpus=0-3 events/cpu_cycles=event=0x11
    armv8_cortex_a76 type=9 cpus=4-5 events/cpu_cycles=event=0x11";

const L1_MISSES: u64 = 0x10000;

/// The small cores do not count misses of their first cache.
fn hybrid_kernel(attr: &Attr, cpu: u32) -> io::Result<()> {
    let is_absent = (attr.pmu, attr.config as u32 as u64) == (pmu::HW_CACHE, L1_MISSES) && cpu >= 4;
    if is_absent { Err(Errno::NOENT.into()) } else { Ok(()) }
}

/// It cannot bind a generic event to a PMU.
fn old_kernel(attr: &Attr, _cpu: u32) -> io::Result<()> {
    if attr.config >> 32 != 0 { Err(Errno::NOENT.into()) } else { Ok(()) }
}

struct Machine {
    devices: TempDir,
    kernel: Trial,
    offline: Vec<u32>,
    mode: Mode,
    target: Option<Target>,
}

impl Machine {
    /// It counts a command.
    fn new(pmus: &str) -> Self {
        let devices = TempDir::new().unwrap();
        for line in pmus.lines() {
            let (name, files) = line.trim().split_once(' ').unwrap();
            let formats = ["format/event=config:0-7", "format/umask=config:8-15"];
            for (path, text) in files.split(' ').chain(formats).flat_map(|it| it.split_once('=')) {
                let path = devices.path().join(name).join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        Self {
            devices,
            kernel: hybrid_kernel,
            offline: Vec::new(),
            mode: Mode::Count,
            target: None,
        }
    }

    fn recording(self) -> Self {
        Self { mode: Mode::Record(OutputOptions::default()), ..self }
    }

    fn config(&self) -> Config {
        Config { mode: self.mode, ..Config::default() }
    }

    fn pmus(&self) -> Pmus {
        let (config, target) = (self.config(), self.target.as_ref());
        Pmus {
            devices: self.devices.path().into(),
            all: OnceCell::new(),
            try_open: self.kernel,
            offline: self.offline.clone(),
            ..pmus(&config, target, &sampling(&config, target, Capabilities::default()))
        }
    }

    fn events(&self, argument: &str) -> Result<Vec<Event>, String> {
        let config = self.config();
        let sampling = sampling(&config, self.target.as_ref(), Capabilities::default());
        let planner = ProgramPlanner::new(&config.compile, Capabilities::default(), false);
        let resolved = events::resolve(
            &Config { events: vec![argument.into()], ..config.clone() },
            &sampling,
            self.pmus(),
            planner,
            Default::default(),
        );
        let events = resolved.map_err(|error| error.to_string())?.0.events;
        Ok(events.into_iter().filter(|event| event.role == Role::Requested).collect())
    }

    /// The names of the events. A `+` joins a member to its group.
    fn names(&self, argument: &str) -> String {
        let (mut text, mut first) = (String::new(), 0);
        for (number, event) in self.events(argument).unwrap().into_iter().enumerate() {
            first = if event.leader.is_some() { first } else { number };
            assert!(event.leader.is_none_or(|leader| leader == first));
            text += if event.leader.is_some() { "+" } else { " " };
            text += &event.name;
        }
        text.trim().into()
    }

    /// Each event's type, config and CPUs.
    fn attrs(&self, argument: &str) -> String {
        let describe = |Event { attr, cpus, .. }: Event| {
            let cpus =
                cpus.map(|cpus| format!("@{}", String::from_iter(cpus.iter().map(u32::to_string))));
            format!("{}:{:x}{}", attr.pmu, attr.config, cpus.unwrap_or_default())
        };
        Vec::from_iter(self.events(argument).unwrap().into_iter().map(describe)).join(" ")
    }

    #[track_caller]
    fn refuses(&self, argument: &str, expected: &str) {
        let error = self.events(argument).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_generic_event_is_opened_on_each_kind_of_core() {
    let machine = Machine::new(HYBRID);
    for (argument, names, attrs) in [
        (
            "instructions:u",
            "cpu_atom/instructions/u cpu_core/instructions/u",
            "0:a00000001@45 0:400000001@0123",
        ),
        (
            "cycles/no-inherit/k",
            "cpu_atom/cycles,no-inherit/k cpu_core/cycles,no-inherit/k",
            "0:a00000000@45 0:400000000@0123",
        ),
        ("l1d-misses/name=m/", "cpu_atom/m/ cpu_core/m/", "3:a00010000@45 3:400010000@0123"),
        ("r01c2", "r01c2", "4:1c2@0123"),
        ("cpu_atom/r01c2/", "cpu_atom/r01c2/", "10:1c2@45"),
        ("cpu_atom/LLC-loads/", "cpu_atom/LLC-loads/", "3:a00000002@45"),
        ("cpu_core/cycles/", "cpu_core/cycles/", "4:3c@0123"),
        ("0:0xa00000001", "0:0xa00000001", "0:a00000001@45"),
    ] {
        assert_eq!([machine.names(argument), machine.attrs(argument)], [names, attrs]);
    }
    machine.refuses("cpu_atom/LLC-loads,umask=1/", "its fields cannot be set");
    let places: Vec<_> = machine.events("cycles,cs").unwrap().iter().map(|it| it.place.0).collect();
    assert_eq!(places, [0, 0, 1]);
}

#[test]
fn a_recording_leaves_out_the_cores_that_lack_an_event() {
    let machine = Machine::new(HYBRID).recording();
    assert_eq!(machine.names("cycles:P"), "cpu_atom/cycles/P cpu_core/cycles/P");
    assert_eq!(machine.names("L1-dcache-load-misses"), "cpu_core/L1-dcache-load-misses/");
    // Then cycles can still fall back to the clock.
    let machine = Machine { kernel: |_, _| Err(Errno::NOENT.into()), ..machine };
    assert_eq!(machine.attrs("cycles:P"), "0:0");
}

#[test]
fn the_kinds_of_core_follow_the_cpus() {
    let machine = Machine { target: Some(Target::Cpus(Some(vec![1]))), ..Machine::new(HYBRID) };
    assert_eq!(machine.names("cycles"), "cpu_core/cycles/");
    let machine = Machine { offline: vec![6], ..Machine::new(HYBRID) };
    assert_eq!(machine.attrs("cycles"), "0:a00000000@456 0:400000000@01236");
    assert_eq!(Machine::new(&HYBRID.replace("4-5", "")).attrs("cycles"), "0:0");
}

#[test]
fn an_event_that_a_program_may_refer_to_stays_single() {
    let machine = Machine::new(HYBRID).recording();
    let pmus = Pmus { has_programs: true, ..machine.pmus() };
    for (argument, expected) in [("cycles", "cycles"), ("l1d-misses", "cpu_core/l1d-misses/")] {
        let items = probeline_syntax::event::parse(argument, |_| false).unwrap();
        let span = crate::Span { argument: argument.into(), offset: 0 };
        let found = pmus.find(&span, &items[0].events()[0]).unwrap().unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.name)), [expected]);
    }
}

#[test]
fn a_group_is_divided_among_pmus() {
    let (hybrid, server) = (Machine::new(HYBRID), Machine::new(SERVER));
    assert_eq!(
        hybrid.names("{cycles,cs,branches,faults}"),
        "cpu_atom/cycles/+cpu_atom/branches/ cpu_core/cycles/+cpu_core/branches/ cs+faults"
    );
    assert_eq!(hybrid.names("{cpu_core/cycles/,cs}"), "cpu_core/cycles/+cs");
    assert_eq!(
        server.names("{cycles,cs,cpu/event=1/,msr/tsc/}"),
        "cycles+cs+cpu/event=1/+msr/tsc/"
    );
    assert_eq!(
        server.names("{imc/reads/,writes}"),
        "uncore_imc_1/reads/+uncore_imc_1/writes/ uncore_imc_10/reads/+uncore_imc_10/writes/"
    );
}

#[test]
fn slots_leads_the_topdown_metrics() {
    let server = Machine::new(SERVER);
    for (argument, expected) in [
        ("topdown-retiring:u", "slots:u+topdown-retiring:u"),
        (
            "cs,topdown-retiring,cycles,topdown-be-bound",
            "cs slots+topdown-retiring+topdown-be-bound cycles",
        ),
        ("topdown-retiring,slots", "slots+topdown-retiring"),
        ("{instructions,topdown-retiring,slots}", "slots+instructions+topdown-retiring"),
        (
            "{instructions,slots},cycles,{topdown-retiring}",
            "slots+instructions+topdown-retiring cycles",
        ),
        (
            "{slots,topdown-retiring},{slots,topdown-be-bound}",
            "slots+topdown-retiring slots+topdown-be-bound",
        ),
        ("cpu/umask=0x81/,topdown-total-slots", "slots+cpu/umask=0x81/ topdown-total-slots"),
        ("{instructions,slots}", "instructions+slots"),
    ] {
        assert_eq!(server.names(argument), expected);
    }
    assert_eq!(server.attrs("topdown-retiring"), "4:400 4:8000");
    assert_eq!(
        Machine::new(HYBRID).names("topdown-retiring"),
        "cpu_atom/topdown-retiring/ cpu_core/slots/+cpu_core/topdown-retiring/"
    );
    server.recording().refuses("topdown-retiring", "can only be counted");
}

#[test]
fn an_uncore_name_stands_for_every_pmu_of_its_kind() {
    let server = Machine::new(SERVER);
    for argument in ["uncore_imc/reads/", "imc/reads/", "uncore_imc*/reads/", "reads"] {
        assert_eq!(server.attrs(argument), "21:4@08 30:4@08");
        let events = server.events(argument).unwrap();
        assert!(events.iter().all(|event| event.sum_name.as_deref() == Some(argument)));
    }
    assert_eq!(server.attrs("uncore_imc_1/reads/"), "21:4@08");
    server.refuses("uncore_imc/raeds/", "Did you mean reads?");
    // It is no raw event, though it is an r and hexadecimal digits.
    server.refuses("uncore_imc/read/", "unknown term 'read'");
    for (arguments, expected) in [
        ("power/energy-pkg/ {reads,imc/writes/},duration_time", true),
        ("reads cycles", false),
        ("reads msr/tsc/", false),
        ("duration_time", false),
        ("nothing", false),
    ] {
        let arguments: Vec<_> = arguments.split(' ').map(Into::into).collect();
        assert_eq!(server.pmus().are_all_uncore(&arguments), expected, "{arguments:?}");
    }
}

#[test]
fn a_scale_goes_with_the_name_and_not_the_config() {
    let events =
        Machine::new(SERVER).events("topdown-total-slots,cpu/topdown-total-slots/,cpu/cycles/");
    let scales = events.unwrap().into_iter().map(|it| (it.attr.config, it.unit.map(|it| it.scale)));
    assert_eq!(Vec::from_iter(scales), [(0x3c, Some(4.0)), (0x3c, Some(4.0)), (0x3c, None)]);
}

#[test]
fn a_field_can_be_in_config4() {
    let events = Machine::new(SERVER).events("cpu/wide=7/,cycles/config4=9/").unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|it| it.attr.config4)), [7, 9]);
}

#[test]
fn generic_names_work_with_an_arm_pmu() {
    let arm = Machine::new(ARM);
    assert_eq!(arm.attrs("armv8_pmuv3_0/cycles/,armv8_pmuv3/cycles/"), "8:11@012345 8:11@012345");
    assert_eq!(arm.attrs("armv8_pmuv3_0/instructions/,cycles"), "0:1@012345 0:0");
    assert_eq!(arm.names("{cycles,armv8_pmuv3_0/event=8/}"), "cycles+armv8_pmuv3_0/event=8/");
}

#[test]
fn an_old_kernel_tells_the_kinds_of_core_apart_only_by_cpu() {
    let machine = Machine { kernel: old_kernel, ..Machine::new(BIG_LITTLE) };
    assert_eq!(machine.attrs("cycles,r11,armv8_cortex_a76/cycles/"), "0:0 4:11 9:11@45");
    machine.refuses("armv8_cortex_a76/instructions/", "cannot count a task's generic event");
    assert_eq!(machine.recording().attrs("cycles"), "0:0@0123 0:0@45");
}
