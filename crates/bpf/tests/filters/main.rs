//! The compiled and pinned filters against the evaluator of user space, and the pinned one's guards.

mod machine;

use fastrand::Rng;
use probeline_bpf::code::filter::pinned::{self, Table};
use probeline_bpf::code::filter::registration::{self, Answer, Request, SLOTS_PER_USER};
use probeline_bpf::code::filter::{KernelFacts, compiled};
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{Origin, Sample};
use probeline_symbols::probes::Architecture;
use probeline_syntax::filter::sample::{TERMS, Test, Word};
use probeline_syntax::filter::steps::{Next, Step};
use probeline_syntax::filter::{Expression, sample, steps};
use probeline_sys::bpf::instruction::Instruction;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use self::machine::*;

const NAMES: [&str; 6] = ["", "cc", "cc1", "kworker/", "kworker/0:1", "fifteen-letters"];
const PERIOD: u64 = CONTEXT + Architecture::NATIVE.registers_size as u64;

fn kernel(prepares_samples: bool, is_host: bool) -> KernelFacts<'static> {
    KernelFacts {
        prepares_samples,
        has_unified_cgroups: is_host,
        has_first_pids: is_host,
        offset_of: &offset_of,
    }
}

fn parse(text: &str) -> Expression<Test> {
    sample::parse(text, &|path| Ok(path.parse().unwrap())).expect(text)
}

/// A machine on which a user has opened an event, which a child has inherited.
struct Bench {
    machine: Machine,
    filter: Vec<Instruction>,
    registration: Vec<Instruction>,
}

impl Bench {
    fn new(kernel: &KernelFacts) -> Self {
        let mut machine = Machine::new();
        for (base, path, value) in [
            (CONTEXT, "data", SAMPLE),
            (CONTEXT, "event", EVENT),
            (EVENT, "parent", PARENT_EVENT),
            (EVENT, "attr.sample_type", u64::MAX),
            (EVENT, "hw.target", TASKS[1]),
            (PARENT_EVENT, "owner", TASKS[0]),
            (PARENT_EVENT, "ns", NAMESPACE),
            (TASKS[0], "start_time", 100),
            (TASKS[1], "start_time", 200),
        ] {
            machine.set(base, path, value);
        }
        let registration =
            registration::assemble(kernel, 0, 0, &[0x8000_0000..=0x8000_ffff]).unwrap();
        Self { machine, filter: pinned::assemble(kernel, 0).unwrap(), registration }
    }

    fn ask(&mut self, request: &Request) -> (Answer, Request) {
        let size = size_of::<Request>();
        self.machine.bytes(REQUEST, size).copy_from_slice(request.as_bytes());
        let answer = Answer::of(self.machine.run(&self.registration, REQUEST) as u32).unwrap();
        (answer, Request::read_from_bytes(self.machine.bytes(REQUEST, size)).unwrap())
    }

    /// Takes a place, and if that works attaches the filter with its cookie.
    fn take(&mut self, place: u32, steps: &[Step]) -> Answer {
        let table = Table::new(steps).unwrap();
        let (answer, reply) =
            self.ask(&Request { slot: place, claims: 1, table, ..Request::new_zeroed() });
        if answer == Answer::Done {
            self.machine.set(PARENT_EVENT, "bpf_cookie", reply.cookie);
        }
        answer
    }

    fn keeps(&mut self) -> bool {
        self.machine.run(&self.filter, CONTEXT) != 0
    }

    /// Makes `sample` the one that is about to be written.
    fn present(&mut self, sample: &Sample, name: &str) {
        let machine = &mut self.machine;
        let [pid, tid] = [sample.origin.pid, sample.origin.tid].map(|id| u64::from(id as u32));
        (machine.cpu, machine.pid_and_tid) = (u64::from(sample.origin.cpu as u32), pid << 32 | tid);
        machine.cgroup = sample.cgroup;
        machine.name = std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0));
        machine.store(CONTEXT + u64::from(Architecture::NATIVE.ip), 8, sample.ip);
        machine.store(PERIOD, 8, sample.period);
        machine.store(PERIOD + 8, 8, sample.addr);
        for (member, value) in [
            ("sample_flags", u64::MAX),
            ("addr", sample.addr),
            ("weight", sample.weight),
            ("data_src", sample.data_src),
            ("txn", sample.transaction),
            ("tid_entry", tid << 32 | pid),
            ("time", sample.origin.time),
            ("id", sample.origin.id),
            ("cgroup", sample.cgroup),
            ("phys_addr", sample.phys_addr),
            ("data_page_size", sample.data_page_size),
            ("code_page_size", sample.code_page_size),
        ] {
            machine.set(SAMPLE, member, value);
        }
    }
}

/// Mostly near the edges of the widths that terms have, so that comparisons go both ways.
fn number(random: &mut Rng) -> u64 {
    match random.u8(..4) {
        0 => random.u64(..),
        1 => 1_u64
            .unbounded_shl([4, 7, 16, 31, 32, 63, 64][random.usize(..7)])
            .wrapping_sub(random.u64(..2)),
        _ => random.u64(..4),
    }
}

fn any_sample(random: &mut Rng) -> Sample<'static> {
    let (weight, data_src) = (random.u64(..) & 0x0003_0003_8000_0003, random.u64(..));
    let mut n = || number(random);
    let [pid, tid, cpu] = [n(), n(), n()].map(|id| id as i32);
    let origin = Origin { pid, tid, cpu, time: n(), id: n(), stream_id: 0 };
    let (ip, addr, period, transaction, phys_addr) = (n(), n(), n(), n(), n());
    let (cgroup, data_page_size, code_page_size) = (n(), n(), n());
    Sample {
        origin,
        ip,
        addr,
        period,
        weight,
        data_src,
        transaction,
        phys_addr,
        cgroup,
        data_page_size,
        code_page_size,
        ..Sample::default()
    }
}

fn any_text(random: &mut Rng, depth: u32) -> String {
    if depth > 0 && random.u8(..5) > 0 {
        let joint = [" || ", " && ", ", "][random.usize(..3)];
        let members: Vec<_> =
            (0..random.usize(2..4)).map(|_| any_text(random, depth - 1)).collect();
        return format!("{}({})", ["", "!"][random.usize(..2)], members.join(joint));
    }
    let term = &TERMS[random.usize(..TERMS.len())];
    let name = NAMES[random.usize(..NAMES.len())];
    let operator = ["==", "!=", "<", "<=", ">", ">=", "&"][random.usize(..7)];
    match term.word {
        // User space cannot judge these two, so names get their share.
        Word::Uid | Word::Gid => format!("comm ~ '{name}{}'", ["*", "", "?*"][random.usize(..3)]),
        Word::NameStart => format!("comm {} '{name}'", ["==", "!="][random.usize(..2)]),
        Word::Cgroup => format!("cgroup != {}", number(random)),
        _ => format!("{} {operator} {}", term.name, number(random)),
    }
}

#[test]
fn the_compiled_pinned_and_user_space_forms_agree() {
    let mut random = Rng::with_seed(4);
    let mut verdicts = [0; 2];
    for round in 0..3000 {
        let kernel = kernel(random.bool(), random.bool());
        let text = any_text(&mut random, round % 4);
        let filter = parse(&text);
        let division = steps::divide(&filter, &|word| kernel.knows(word));
        if division.steps.is_empty() {
            continue;
        }
        let code = compiled::assemble(&division.steps, &kernel, ARRAY as i32, None).unwrap();
        let mut bench = Bench::new(&kernel);
        assert_eq!(bench.take(0, &division.steps), Answer::Done);
        let mut counts = [0; 2];
        for _ in 0..20 {
            let (sample, name) = (any_sample(&mut random), NAMES[random.usize(..NAMES.len())]);
            let judge =
                |filter: &Expression<Test>| filter.holds(&|t| t.passes(&sample, name.as_bytes()));
            bench.present(&sample, name);
            let in_kernel = bench.machine.run(&code, CONTEXT) != 0;
            assert_eq!(
                in_kernel && judge(&division.rest),
                judge(&filter),
                "{text} on {name} {sample:?}"
            );
            assert_eq!(bench.keeps(), in_kernel, "{text} on {name} {sample:?}");
            counts[usize::from(in_kernel)] += 1;
            verdicts[usize::from(judge(&filter))] += 1;
        }
        let sum = |kept| {
            compiled::counts(kept)
                .map(|at| bench.machine.load(ARRAY + u64::from(at), 8))
                .sum::<u64>()
        };
        assert_eq!([false, true].map(sum), counts);
        assert_eq!(bench.ask(&Request::new_zeroed()).1.counts, counts);
    }
    assert!(verdicts.iter().all(|&count| count > 15_000), "{verdicts:?}");
}

fn steps_of(text: &str) -> Vec<Step> {
    steps::divide(&parse(text), &|_| true).steps
}

#[test]
fn the_pinned_filter_tells_only_what_the_event_could_sample() {
    let origin = Origin { pid: 9, ..Origin::default() };
    let sample = Sample { origin, addr: 9, phys_addr: 9, ..Sample::default() };
    let without = |field: SampleType| !field.bits();
    for (prepares, text, (base, member, value)) in [
        (true, "phys_addr == 9", (EVENT, "attr.sample_type", without(SampleType::PHYS_ADDR))),
        (true, "addr == 9", (SAMPLE, "sample_flags", without(SampleType::ADDR))),
        (false, "addr == 9", (SAMPLE, "sample_flags", without(SampleType::ADDR))),
        (false, "pid == 9", (NAMESPACE, "level", 1)),
        (true, "uid == 9", (EVENT, "hw.target", 0)),
        (true, "comm == secret", (EVENT, "hw.target", 0)),
        (true, "ip == 0", (PARENT_EVENT, "owner", TASKS[1])),
        (true, "ip == 0", (TASKS[0], "start_time", 101)),
        (true, "ip == 0", (PARENT_EVENT, "bpf_cookie", 1)),
    ] {
        let mut bench = Bench::new(&kernel(prepares, true));
        bench.present(&sample, "secret");
        bench.machine.gid_and_uid = 9;
        bench.take(0, &steps_of(text));
        assert!(bench.keeps(), "{text}");
        bench.machine.set(base, member, value);
        assert!(!bench.keeps(), "{text} with another {member}");
    }
}

#[test]
fn a_table_with_a_cycle_ends() {
    let mut bench = Bench::new(&kernel(true, true));
    let step = Step { if_inside: Next::Step(0), ..steps_of("ip == 0")[0] };
    bench.take(0, &[step]);
    assert!(!bench.keeps());
}

#[test]
fn a_place_belongs_to_one_living_thread_of_one_user() {
    let (mut bench, steps) = (Bench::new(&kernel(true, true)), steps_of("ip == 0"));
    assert_eq!(bench.take(0, &steps), Answer::Done);
    assert!(bench.keeps());
    assert_eq!(bench.take(SLOTS_PER_USER, &steps), Answer::NotYours);

    bench.machine.task = TASKS[1];
    assert_eq!(bench.take(0, &steps), Answer::NotYours);
    let (answer, reply) = bench.ask(&Request::new_zeroed());
    assert_eq!((answer, reply.counts), (Answer::NotYours, [0, 0]));
    for (uid, answer) in
        [(0x8000_0000, Answer::Barred), (0x8000_ffff, Answer::Barred), (0x8001_0000, Answer::Done)]
    {
        bench.machine.gid_and_uid = uid;
        assert_eq!(bench.take(0, &steps), answer);
    }

    bench.machine.gid_and_uid = 0;
    bench.machine.set(TASKS[0], "exit_state", 32);
    assert_eq!(bench.take(0, &steps), Answer::Done);
    assert_eq!(bench.ask(&Request::new_zeroed()).1.counts, [0, 0]);
    bench.machine.set(TASKS[1], "start_time", 300);
    assert_eq!(bench.take(0, &steps), Answer::Done);
}
