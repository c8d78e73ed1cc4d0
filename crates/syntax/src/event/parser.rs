//! The grammar of an event list.

use super::{Event, EventSource, Item, Modifiers, Term, TracepointPattern, names};
use crate::{SyntaxError, number, probe};

const BREAK_ON_READ: u32 = 1;
const BREAK_ON_WRITE: u32 = 2;
const BREAK_ON_EXECUTE: u32 = 4;
const MAX_TEXT: usize = 64 << 10;
/// Each end that a path could have is tried in the file system.
const MAX_PATH_ENDS: usize = 8;
/// No path is longer, which bounds the search for one.
const PATH_MAX: usize = 4096;

type Result<T> = std::result::Result<T, SyntaxError>;

/// Parses the argument of one `-e`.
///
/// A slash separates both folders and terms, so `is_file` settles where a program's path ends.
pub fn parse(text: &str, is_file: impl Fn(&str) -> bool) -> Result<Vec<Item>> {
    if text.len() > MAX_TEXT {
        let message = format!(
            "a list of events may be at most {MAX_TEXT} bytes long\nDivide it among several -e options."
        );
        return Err(SyntaxError::new(0, message));
    }
    let mut parser = Parser { text, at: 0, is_file: &is_file };
    let items = parser.list(Parser::item)?;
    match parser.rest().chars().next() {
        None => Ok(items),
        Some(found) => parser.fault(format!("unexpected '{found}' after an event")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    is_file: &'a dyn Fn(&str) -> bool,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn fault<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(SyntaxError::new(self.at, message))
    }

    fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        self.at += if found { expected.len() } else { 0 };
        found
    }

    fn peek_until(&self, stops: &str) -> &'a str {
        self.rest().split(|c| stops.contains(c)).next().unwrap_or_default()
    }

    fn take_until(&mut self, stops: &str) -> &'a str {
        let taken = self.peek_until(stops);
        self.at += taken.len();
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take_until(",{}/: \t\r\n")
    }

    fn skip_spaces(&mut self) {
        self.at = self.text.len() - self.rest().trim_start().len();
    }

    fn list<T>(&mut self, element: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        loop {
            self.skip_spaces();
            elements.push(element(self)?);
            self.skip_spaces();
            if !self.eat(",") {
                return Ok(elements);
            }
        }
    }

    fn item(&mut self) -> Result<Item> {
        let name = self.peek_until(",{}/:");
        if !self.rest()[name.len()..].starts_with('{') || self.existing_path().is_some() {
            return self.event().map(Item::Single);
        }
        self.at += name.len() + 1;
        let mut members = self.list(Self::event)?;
        if !self.eat("}") {
            return self.fault("expected '}' to end the group");
        }
        if self.eat(":") {
            let modifiers = self.modifiers()?;
            for member in &mut members {
                member.modifiers.add(&modifiers);
            }
        }
        Ok(Item::Group { name: (!name.is_empty()).then(|| name.to_owned()), members })
    }

    fn event(&mut self) -> Result<Event> {
        let start = self.at;
        let source = self.source()?;
        let has_terms = self.eat("/");
        let terms = if has_terms { self.terms()? } else { Vec::new() };
        let modifiers =
            if self.eat(":") || has_terms { self.modifiers()? } else { Modifiers::default() };
        Ok(Event { span: start..self.at, source, terms, modifiers })
    }

    fn modifiers(&mut self) -> Result<Modifiers> {
        let start = self.at;
        Modifiers::parse(self.word(), start)
    }

    fn source(&mut self) -> Result<EventSource> {
        if let Some(path) = self.existing_path().or_else(|| self.missing_path()) {
            self.at += path.len();
            let source =
                if path.ends_with(".c") { EventSource::BpfSource } else { EventSource::BpfObject };
            return Ok(source(path.to_owned()));
        }
        if self.eat("mem:") {
            return self.breakpoint();
        }
        if starts_as_path(self.rest()) {
            return self.fault("the path of a BPF program must end in .c, .o or .obj");
        }
        if self.starts_as_probe() {
            return self.probe();
        }
        let first = self.word();
        if first.is_empty() {
            return self.fault("expected an event");
        }
        if let Some((pmu, config)) = names::lookup(first) {
            return Ok(EventSource::Known { pmu, config });
        }
        let before_colon = self.at;
        let second = if self.eat(":") { self.word() } else { "" };
        if let (Ok(pmu), Some(config)) = (first.parse(), number::unsigned(second)) {
            return Ok(EventSource::Known { pmu, config });
        }
        if Modifiers::could_be(second) {
            self.at = before_colon;
            return Ok(EventSource::Named(first.to_owned()));
        }
        Ok(EventSource::Tracepoint(TracepointPattern { system: first.into(), name: second.into() }))
    }

    /// The prefixes of `text` that have the form of a program's path, shortest first.
    fn path_candidates(text: &'a str) -> impl Iterator<Item = &'a str> {
        let text = &text[..text.floor_char_boundary(PATH_MAX)];
        let ends = text.match_indices(['/', ':', ',', '}', ' ']).map(|(end, _)| end);
        (ends.chain([text.len()]).map(|end| &text[..end]))
            .filter(|path| [".c", ".o", ".obj"].iter().any(|suffix| path.ends_with(suffix)))
            .take(MAX_PATH_ENDS)
    }

    fn existing_path(&self) -> Option<&'a str> {
        Self::path_candidates(self.rest()).filter(|path| (self.is_file)(path)).last()
    }

    /// Text that can only be meant as a path, so that the error can say that it is missing.
    fn missing_path(&self) -> Option<&'a str> {
        Self::path_candidates(self.peek_until(",{}=:@>")).last()
    }

    /// Whether there is something here that only a probe has.
    fn starts_as_probe(&self) -> bool {
        let text = self.peek_until(",{}/").trim_end();
        let (first, rest) = text.split_at(text.find([':', ' ', '=']).unwrap_or(text.len()));
        let is_line = rest.strip_prefix(':').is_some_and(|line| line.parse::<u32>().is_ok());
        let is_event = names::lookup(first).is_some() || first.parse::<u32>().is_ok();
        let is_marked = text.contains([' ', '=', ';', '%', '+', '@']) || text.contains("::");
        !is_event && (is_marked || is_line || first.starts_with("0x"))
    }

    fn probe(&mut self) -> Result<EventSource> {
        let start = self.at;
        while ["exec=", "module=", "inlines=", "force="]
            .iter()
            .any(|key| self.rest().starts_with(key))
            && let Some(end) = self.rest().find(';')
        {
            self.at += end + 1;
        }
        let (rest, mut depth) = (self.rest(), 0_usize);
        let end = rest.char_indices().find(|&(at, character)| {
            match character {
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
            match character {
                ',' | '}' => depth == 0,
                '/' => !continues_probe(&rest[at + 1..]),
                _ => false,
            }
        });
        self.at += rest[..end.map_or(rest.len(), |(at, _)| at)].trim_end().len();
        let parsed = probe::parse(&self.text[start..self.at]);
        let placed = |error: SyntaxError| SyntaxError::new(start + error.offset, error.message);
        Ok(EventSource::Probe(parsed.map_err(placed)?.into()))
    }

    fn breakpoint(&mut self) -> Result<EventSource> {
        let address = self.number("an address")?;
        let has_length = self.rest().strip_prefix('/').is_some_and(|rest| {
            rest.starts_with(|c: char| c.is_ascii_digit()) // Otherwise the slash opens terms.
        });
        let length =
            if has_length && self.eat("/") { Some(self.number("a length")?) } else { None };

        let mut access = 0;
        if [":r", ":w", ":x"].iter().any(|start| self.rest().starts_with(start)) {
            self.at += 1;
            for letter in self.peek_until(",{}/: ").chars() {
                let bit = match letter {
                    'r' => BREAK_ON_READ,
                    'w' => BREAK_ON_WRITE,
                    'x' => BREAK_ON_EXECUTE,
                    _ => return self.fault("a breakpoint's access is made of r, w and x"),
                };
                if access & bit != 0 {
                    return self.fault(format!("'{letter}' is repeated"));
                }
                access |= bit;
                self.at += 1;
            }
        } else {
            access = BREAK_ON_READ | BREAK_ON_WRITE;
        }
        let on_code = probeline_ctypes::arch::Architecture::NATIVE.code_breakpoint_length;
        let length = length.unwrap_or(if access == BREAK_ON_EXECUTE { on_code } else { 4 });
        Ok(EventSource::Breakpoint { address, length, access })
    }

    fn number(&mut self, what: &str) -> Result<u64> {
        let start = self.at;
        number::unsigned(self.word()).ok_or_else(|| {
            SyntaxError::new(start, format!("expected {what}, in decimal or 0x hex"))
        })
    }

    fn terms(&mut self) -> Result<Vec<Term>> {
        let terms = if self.rest().starts_with('/') { Vec::new() } else { self.list(Self::term)? };
        if self.eat("/") { Ok(terms) } else { self.fault("expected '/' to end the terms") }
    }

    fn term(&mut self) -> Result<Term> {
        let offset = self.at;
        self.take_until(",/=[");
        while self.eat("[") {
            self.take_until("]/");
            if !self.eat("]") {
                return self.fault("expected ']' to end the indices");
            }
            self.take_until(",/=[");
        }
        let key = self.text[offset..self.at].trim_end().to_owned();
        if key.is_empty() {
            return self.fault("expected a term");
        }
        let value = if self.eat("=") { Some(self.value()?) } else { None };
        Ok(Term { offset, key, value })
    }

    fn value(&mut self) -> Result<String> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) else {
            let start = self.at;
            // The slashes of the file in FILE:FUNCTION do not end the terms.
            if starts_as_path(self.rest()) && self.peek_until(",").contains(':') {
                self.take_until(":");
            } else if let Some(path) =
                self.peek_until(",").strip_suffix('/').filter(|it| starts_as_path(it))
            {
                // Nor do those of a path that is the last term.
                self.at += path.len();
            }
            self.take_until(",/");
            return Ok(self.text[start..self.at].trim().to_owned());
        };
        let value = self.take_until(quote).to_owned();
        if self.eat(quote) { Ok(value) } else { self.fault(format!("expected a closing {quote}")) }
    }
}

/// Whether what follows a slash is the size in `b4@2/32` or a source's path, and so no term.
fn continues_probe(text: &str) -> bool {
    let mut word = text.chars().take(PATH_MAX).take_while(|&c| !" ,:=}".contains(c));
    text.starts_with(|c: char| c.is_ascii_digit()) || word.any(|c| c == '.')
}

fn starts_as_path(text: &str) -> bool {
    ["/", "./", "../"].iter().any(|start| text.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: &[&str] = &["a.c", "./my dir/é.bpf.c", "/x.o/y.o", "odd,{name}.o"];

    fn items(text: &str) -> Result<Vec<Item>> {
        parse(text, |path| FILES.contains(&path))
    }

    fn single(text: &str) -> Event {
        match &items(text).unwrap()[..] {
            [Item::Single(event)] => event.clone(),
            other => panic!("{text}: {other:?}"),
        }
    }

    fn terms(text: &str) -> Vec<(String, Option<String>)> {
        single(text).terms.into_iter().map(|term| (term.key, term.value)).collect()
    }

    #[test]
    fn every_form_of_event() {
        let tracepoint = |system: &str, name: &str| {
            EventSource::Tracepoint(TracepointPattern { system: system.into(), name: name.into() })
        };
        for (text, source, modifiers) in [
            ("cycles:u", EventSource::Known { pmu: 0, config: 0 }, "u"),
            ("cs/max-stack=5/kpp", EventSource::Known { pmu: 1, config: 3 }, "kpp"),
            ("4:0x1a8:k", EventSource::Known { pmu: 4, config: 0x1a8 }, "k"),
            ("cpu/event=0xe,inv/u", EventSource::Named("cpu".into()), "u"),
            ("cpu/name=x.o/", EventSource::Named("cpu".into()), ""),
            ("slots:u", EventSource::Named("slots".into()), "u"),
            ("sched:sched_[sw]*", tracepoint("sched", "sched_[sw]*"), ""),
            ("9p:9p_client_req:k", tracepoint("9p", "9p_client_req"), "k"),
            ("mem:0x10/8:w:u", EventSource::Breakpoint { address: 16, length: 8, access: 2 }, "u"),
            ("mem:16/name=b/", EventSource::Breakpoint { address: 16, length: 4, access: 3 }, ""),
            ("a.c//k", EventSource::BpfSource("a.c".into()), "k"),
            ("a.c:k", EventSource::BpfSource("a.c".into()), "k"),
            ("./my dir/é.bpf.c/no-inherit/", EventSource::BpfSource(FILES[1].into()), ""),
            ("/x.o/y.o", EventSource::BpfObject(FILES[2].into()), ""),
            ("odd,{name}.o", EventSource::BpfObject(FILES[3].into()), ""),
            ("dir/missing.o/map:m.event=e.c/", EventSource::BpfObject("dir/missing.o".into()), ""),
        ] {
            let event = single(text);
            assert_eq!((event.source, event.modifiers.as_str()), (source, modifiers), "{text}");
            assert_eq!(event.span, 0..text.len());
        }
    }

    #[test]
    fn the_last_term_can_be_a_path() {
        for path in ["./a", "/opt/lib/a.so", "../a b"] {
            assert_eq!(terms(&format!("cs/x={path}/")), [("x".into(), Some(path.into()))]);
            assert_eq!(items(&format!("cs/x={path}/,cs//")).unwrap().len(), 2);
        }
    }

    #[test]
    fn probes_end_at_their_terms_or_the_next_event() {
        for text in [
            "f%return $retval",
            "f file->f_mode a->b.c x:b4@2/32",
            "g:n=fs/ext4/inode.c:12",
            "f@fs/open.c",
            "exec=./my dir/a,b;ns::f(int,long) +8(%di)",
            "f:12",
            "f+4",
            "0xffff0000",
        ] {
            let expected = EventSource::Probe(probe::parse(text).unwrap().into());
            assert_eq!(single(text).source, expected, "{text}");
            let event = single(&format!("{text}/name=a.b,no-inherit/k"));
            assert_eq!((&event.source, event.terms.len()), (&expected, 2), "{text}");
            assert_eq!(items(&format!("{text} ,{{cs,{text}}}")).unwrap().len(), 2, "{text}");
        }
        assert_eq!(items("cs,f a:u7").unwrap_err().offset, 7);
    }

    #[test]
    fn commas_in_indices_and_quotes_stay_in_their_term() {
        assert_eq!(
            terms("a.c/map:m.value[0,2...4].a[1]=-1,attach=./bin/a:f,name='a,b/c',inherit/"),
            [
                ("map:m.value[0,2...4].a[1]".into(), Some("-1".into())),
                ("attach".into(), Some("./bin/a:f".into())),
                ("name".into(), Some("a,b/c".into())),
                ("inherit".into(), None),
            ]
        );
    }

    #[test]
    fn a_groups_modifiers_add_to_its_members() {
        let parsed = items("cs, g{cycles:up,a.c}:Sp,missing.o").unwrap();
        let [Item::Single(_), Item::Group { name, members }, Item::Single(_)] = &parsed[..] else {
            panic!("{parsed:?}");
        };
        assert_eq!(name.as_deref(), Some("g"));
        let modifiers: Vec<_> = members.iter().map(|member| member.modifiers.as_str()).collect();
        assert_eq!(modifiers, ["upSp", "Sp"]);
    }

    #[test]
    fn faults_are_placed() {
        for (text, offset, message) in [
            ("", 0, "expected an event"),
            ("cs,,cs", 3, "expected an event"),
            ("cycles:uz", 8, "unknown modifier 'z'"),
            ("cycles:pppp", 10, "highest precision"),
            ("cs/period=1", 11, "expected '/'"),
            ("{cs,{cs}}", 4, "expected an event"),
            ("{cs", 3, "expected '}'"),
            ("mem:zz", 4, "expected an address"),
            ("mem:1:ww", 7, "repeated"),
            ("./prog.txt", 0, "must end in .c"),
        ] {
            let error = items(text).unwrap_err();
            assert_eq!(error.offset, offset, "{text}: {error}");
            assert!(error.message.contains(message), "{text}: {error}");
        }
    }

    #[test]
    fn any_text_parses_or_is_refused_at_a_character() {
        let pieces = [
            "cs", "a.c", "mem:", "1", "/", ":", ",", "{", "}", "[", "]", "=", "'", "é", "%return",
            "(",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text = crate::jumble(&mut random, &pieces);
            match items(&text) {
                Err(error) => assert!(text.is_char_boundary(error.offset), "{text}"),
                Ok(parsed) => {
                    if let [Item::Single(event)] = &parsed[..] {
                        assert_eq!(event.span, 0..text.len(), "{text}");
                    }
                }
            }
        }
    }
}
