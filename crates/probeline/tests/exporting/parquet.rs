//! `--to-parquet`, as DuckDB reads it.

use std::fs;

use probeline_perf_data::attr::{SampleType as S, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{feature, kind};
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use crate::builder::{Recording, attr, padded, round, string};
use crate::recordings::*;
use crate::support::{payload_types, stock_recordings};
use crate::workplace::*;

/// A line for each row, with `|` between the values.
fn ask(place: &Workplace, sql: &str) -> String {
    succeed(place.command(tool("duckdb"), "-list -noheader -c").arg(sql).env("TZ", "UTC")).0
}

/// Converts the recording into `out.parquet`, and returns the messages.
fn converted(recording: &[u8]) -> (Workplace, String) {
    let place = Workplace::with(recording);
    let (_, messages) = place.probeline("data convert --to-parquet out.parquet");
    (place, messages)
}

/// The recording of [`described`], in which the program sends this `struct event`.
fn sending(event: &str) -> Recording {
    let mut recording = described();
    let types = payload_types(event, "sizeof e");
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    recording
}

#[test]
fn a_row_has_all_that_its_sample_has() {
    for recording in [mixed().file(), mixed().pipe()] {
        let (place, _) = converted(&recording);
        let all = "SELECT to_json(t) FROM 'out.parquet' t";
        let rows = ask(&place, all);
        let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
        let expected = json!({
            "host": SHOWN, "time_ns": START + 40 * MS, "wall_time": "2001-09-09 01:46:40.04+00",
            "event": "offcpu-time", "comm": "server", "pid": 42, "tid": 42, "cpu": 0, "cgroup": null,
            "period": 1, "weight": 30 * MS, "unit": "nanoseconds", "symbol": "parse", "dso": "parse",
            "stack": ["parse", "main"], "raw": null,
            "fields": {
                "pid": null, "bytes": null, "string": null, "args": null, "off_cpu_ns": 30 * MS,
                "state": "sleeping", "low": -1, "high": 9, "bool": 1, "grid": "[[1,2],[3,-4]]",
                "peers": r#"[{"port":80,"name":"a"},{"port":443,"name":"bc"}]"#, "ratio": 1.5,
                "owner": "0xffff000000000001", "path": SHOWN,
            },
        });
        assert_eq!((rows.len(), &rows[8]), (10, &expected));
        assert_eq!((&rows[4]["comm"], &rows[4]["stack"]), (&json!(SHOWN), &json!([SHOWN])));
        let writes =
            "SELECT sum(fields.bytes), max(fields.args), max(fields.pid) FROM 'out.parquet'";
        assert_eq!(ask(&place, writes), "4089|[1,255]|9\n");
        let metadata = "SELECT decode(key), decode(value) FROM parquet_kv_metadata('out.parquet')";
        assert_has(&ask(&place, metadata), "probeline.lost_samples|7\nprobeline.warnings|");
    }
}

#[test]
fn weights_add_up_to_those_of_report() {
    let stock = stock_recordings().into_iter().filter(|it| !it.is_extra);
    for recording in stock.map(|it| fs::read(it.path).unwrap()).chain([mixed().file()]) {
        let (place, _) = converted(&recording);
        let (report, _) =
            place.probeline("report --stdio --no-group --no-children -g none -s comm");
        let counts = report.lines().filter_map(|it| it.strip_prefix("# Event count (approx.): "));
        let mut counts: Vec<u64> = counts.map(|count| count.parse().unwrap()).collect();
        counts.retain(|&count| count > 0);
        counts.sort_unstable();
        let sums = ask(&place, "SELECT sum(weight) FROM 'out.parquet' GROUP BY event ORDER BY 1");
        assert!(!counts.is_empty(), "{report}");
        assert_eq!(Vec::from_iter(sums.lines().map(|sum| sum.parse::<u64>().unwrap())), counts);
    }
}

#[test]
fn fields_that_dispute_a_column_each_get_one() {
    let event = "struct event {
        double bytes; struct { long port; } peer; long peer_port, Size, size; unsigned long huge;
    };";
    let mut recording = sending(event);
    let fields = raw(&[0.5_f64.as_bytes(), [1, 2, 3, 4, u64::MAX].as_bytes()]);
    recording.records.extend([sample(server(2, 1), 1, &[MAIN], &fields), write(2, 100, &[MAIN])]);
    let (place, messages) = converted(&recording.file());
    assert_has(&messages, "the field bytes of offcpu-time is in fields.bytes_double, because");
    assert_has(&messages, "from 2^63 up are negative in fields.huge;");
    let sql = "SELECT bytes, bytes_double, peer_port, peer_port_integer, size, size_integer, huge
        FROM (SELECT fields.* FROM 'out.parquet')";
    assert_eq!(ask(&place, sql), "NULL|0.5|1|2|3|4|-1\n100|NULL|NULL|NULL|NULL|NULL|NULL\n");
}

#[test]
fn data_of_no_known_type_is_kept_raw() {
    let mut recording = described();
    recording.records[0] = sample(server(2, 0), 0, &[MAIN], &raw(&[&[1, 2, 3, 0xab]]));
    let (place, _) = converted(&recording.file());
    assert_eq!(ask(&place, "SELECT raw, period, weight FROM 'out.parquet'"), "010203ab|0|1\n");
}

#[test]
fn files_with_other_fields_or_no_samples_combine_by_name() {
    let mut other = sending("struct event { unsigned short bytes, fresh; };");
    other.records.push(sample(server(2, 1), 1, &[MAIN], &raw(&[[11_u16, 5].as_bytes()])));
    let place = Workplace::with(&[]);
    let inputs = [(mixed(), "-e cpu-clock"), (mixed(), ""), (other, ""), (described(), "")];
    for (number, (recording, options)) in inputs.into_iter().enumerate() {
        fs::write(place.path("perf.data"), recording.file()).unwrap();
        place.probeline(&format!("data convert {options} --to-parquet {number}.parquet"));
    }
    let sql =
        "SELECT count(*), sum(fields.bytes), sum(fields.fresh), any_value(typeof(fields.bytes))
        FROM read_parquet('*.parquet', union_by_name = true)";
    assert_eq!(ask(&place, sql), "16|4100|5|BIGINT\n");
}

/// More writes than a group of rows holds, each of as many bytes as its number.
fn many_writes() -> Recording {
    let mut recording = described();
    let stack = [&[MAIN; 99][..], &[PARSE]].concat();
    recording.records.extend((0..20_000).map(|it| write(it, it as i64, &stack[it as usize % 3..])));
    recording
}

#[test]
fn rows_keep_their_order_and_their_fields_across_groups() {
    let (place, _) = converted(&many_writes().file());
    let groups = "SELECT num_row_groups FROM parquet_file_metadata('out.parquet')";
    assert_eq!(ask(&place, groups), "2\n");
    let sql = "SELECT count(*) FROM read_parquet('out.parquet', file_row_number = true)
        WHERE fields.bytes = file_row_number AND time_ns = (1000 + fields.bytes) * 1000000
        AND len(stack) = 100 - fields.bytes % 3 AND stack[1] = 'parse'";
    assert_eq!(ask(&place, sql), "20000\n");
}

#[test]
fn fields_that_a_pipe_describes_too_late_are_an_error() {
    let mut recording = many_writes();
    let types = recording.records.remove(0);
    let late = [round(), round(), types, write(30_000, 1, &[MAIN])];
    recording.records.extend(late);
    let place = Workplace::with(&recording.pipe());
    place.refuses("data convert --to-parquet out", "after the columns were written");
    assert!(place.names().is_empty());
}

/// What a host of the manual's fleet records, with this many milliseconds in `parse`.
fn host(name: &str, parsing: u64, programs: &[&str]) -> Recording {
    const FORMAT: &str = "name: sched_process_exec\nID: 7\nformat:\n\
        \tfield:char filename[12];\toffset:0;\tsize:12;\tsigned:0;\n\nprint fmt: \"\"\n";
    let stacks = S::PERIOD | S::CALLCHAIN;
    let mut recording = described();
    recording.events = vec![
        (attr(pmu::SOFTWARE, software::CPU_CLOCK, stacks | S::CGROUP), "cpu-clock/freq=19/I"),
        (attr(pmu::TRACEPOINT, 7, stacks | S::RAW), "sched:sched_process_exec"),
    ];
    recording.features.retain(|(number, _)| *number == feature::CLOCK_DATA);
    recording.features.extend([
        (feature::HOSTNAME, string(name)),
        (feature::TRACING_DATA, tracing_data::encode(4096, &[("sched", FORMAT)], b"")),
    ]);
    let cgroup = 5_u64.as_bytes();
    recording.records[0] = server(0, 0).side_band(kind::CGROUP, 0, &[cgroup, &padded(b"/web")]);
    recording.records.extend([
        sample(server(0, 1), parsing * MS, &[MAIN, PARSE], cgroup),
        sample(server(0, 2), 250 * MS, &[MAIN], cgroup),
        sample(server(0, 3_600_000), 500 * MS, &[MAIN, PARSE, INDEX], cgroup),
    ]);
    let start =
        |path: &&str| sample(server(1, 3_600_001), 1, &[MAIN], &raw(&[&padded(path.as_bytes())]));
    recording.records.extend(programs.iter().map(start));
    recording
}

#[test]
fn the_manuals_queries_answer_for_a_fleet() {
    let mut lossy = host("beta", 3000, &["/bin/sh"]);
    lossy.records.push(server(0, 3_600_002).side_band(kind::LOST, 0, &[[1_u64, 9].as_bytes()]));
    let place = Workplace::with(&[]);
    fs::create_dir_all(place.path("fleet/day=2001-09-09")).unwrap();
    for (name, recording) in [("a", host("alpha", 1000, &["/bin/sh", "/bin/ls"])), ("b", lossy)] {
        fs::write(place.path("perf.data"), recording.file()).unwrap();
        place.probeline(&format!("data convert --to-parquet fleet/day=2001-09-09/{name}.parquet"));
    }
    let manual = include_str!("../../../../docs/fleets.md").replace("/mnt/fleet", "fleet");
    let mut blocks = manual.split("```sql\n").skip(1).filter_map(|it| it.split("```").next());
    let view = blocks.next().unwrap();
    let answers: Vec<_> = blocks.map(|query| ask(&place, &format!("{view}{query}"))).collect();
    let expected = [
        "parse|parse|4.0|2\noperator[]|operator[]|1.0|2\nmain|main|0.5|2\n",
        "beta|/web|3.5\nalpha|/web|1.5\n",
        "2001-09-09 01:00:00+00|4.0\n2001-09-09 02:00:00+00|1.0\n",
        "/bin/sh|2|2\n/bin/ls|1|1\n",
        "fleet/day=2001-09-09/b.parquet|9\n",
    ];
    assert_eq!(answers, expected);
    assert_eq!(ask(&place, &format!("{view}SELECT DISTINCT day FROM samples")), "2001-09-09\n");
}
