//! Perfetto's own readers: its schema, and the trace processor behind its web interface.

use std::fs::{self, File};

use prost::Message;

use crate::workplace::*;

/// Fails if the trace has a field or a value that the schema lacks, and prints it as text.
const DECODE: &str = "import sys
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(sys.stdin.buffer.read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
sys.stdout.buffer.write(str(trace).encode())";

const APPEND: i32 = 1;
const FINISH: i32 = 2;
const QUERY: i32 = 3;

#[derive(Message)]
struct Stream {
    #[prost(message, repeated, tag = "1")]
    calls: Vec<Call>,
}

#[derive(Message)]
struct Call {
    #[prost(int64, tag = "1")]
    number: i64,
    #[prost(int32, tag = "2")]
    method: i32,
    #[prost(string, tag = "5")]
    fatal_error: String,
    #[prost(bytes, optional, tag = "101")]
    trace: Option<Vec<u8>>,
    #[prost(message, optional, tag = "103")]
    query: Option<Query>,
    #[prost(message, optional, tag = "203")]
    answer: Option<Answer>,
}

#[derive(Message)]
struct Query {
    #[prost(string, tag = "1")]
    sql: String,
}

#[derive(Message)]
struct Answer {
    #[prost(string, repeated, tag = "1")]
    columns: Vec<String>,
    #[prost(string, tag = "2")]
    error: String,
    #[prost(message, repeated, tag = "3")]
    batches: Vec<Batch>,
}

#[derive(Message)]
struct Batch {
    #[prost(int32, repeated, tag = "1")]
    kinds: Vec<i32>,
    #[prost(int64, repeated, tag = "2")]
    integers: Vec<i64>,
    #[prost(double, repeated, tag = "3")]
    doubles: Vec<f64>,
    /// Each ends with a NUL.
    #[prost(string, tag = "5")]
    strings: String,
}

impl Answer {
    /// A line for each row, with spaces between the values and `-` for a null.
    fn text(&self) -> String {
        assert_eq!(self.error, "");
        let [batch] = &self.batches[..] else { panic!("the answer is too long") };
        let (mut integers, mut doubles) = (batch.integers.iter(), batch.doubles.iter());
        let mut strings = batch.strings.split('\0');
        let cells = batch.kinds.iter().map(|kind| match kind {
            1 => "-".into(),
            2 => integers.next().unwrap().to_string(),
            3 => doubles.next().unwrap().to_string(),
            _ => strings.next().unwrap().into(),
        });
        let cells: Vec<String> = cells.collect();
        Vec::from_iter(cells.chunks(self.columns.len()).map(|row| row.join(" "))).join("\n")
    }
}

/// Checks the file `trace` against the schema, and returns it as text.
pub fn decode(place: &Workplace) -> String {
    let mut python = place.command("python3", "-B -c");
    python
        .arg(DECODE)
        .env("PYTHONPATH", tool("perfetto/engine_bundle.js").with_file_name("python"));
    succeed(python.stdin(File::open(place.path("trace")).unwrap())).0
}

/// Loads the file `trace`, and answers each query. Also returns Perfetto's complaints about it.
pub fn query<const N: usize>(place: &Workplace, queries: [&str; N]) -> ([String; N], String) {
    let trace = Some(fs::read(place.path("trace")).unwrap());
    let mut calls = vec![
        Call { method: APPEND, trace, ..Call::default() },
        Call { method: FINISH, ..Call::default() },
    ];
    let complaints = "SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'";
    calls.extend(queries.into_iter().chain([complaints]).map(|sql| Call {
        method: QUERY,
        query: Some(Query { sql: sql.into() }),
        ..Call::default()
    }));
    calls.iter_mut().zip(1..).for_each(|(call, number)| call.number = number);
    fs::write(place.path("requests"), Stream { calls }.encode_to_vec()).unwrap();

    let mut node = place.command("node", "");
    node.arg(page_folder().join("trace-processor.js"));
    node.arg(tool("perfetto/engine_bundle.js").parent().unwrap());
    node.stdin(File::open(place.path("requests")).unwrap());
    succeed(node.stdout(File::create(place.path("responses")).unwrap()));

    let responses = Stream::decode(&fs::read(place.path("responses")).unwrap()[..]).unwrap().calls;
    assert!(responses.iter().all(|call| call.fatal_error.is_empty()), "{responses:?}");
    let answers = responses.iter().filter_map(|call| call.answer.as_ref());
    let mut answers: Vec<_> = answers.map(Answer::text).collect();
    let complaints = answers.pop().unwrap();
    (answers.try_into().unwrap(), complaints)
}
