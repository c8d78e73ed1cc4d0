//! The grammar. From loosest to tightest, the operators are `,` `||` `&&` and `!`.

use std::cmp::Ordering;

use crate::SyntaxError;
use crate::filter::Expression;

const LONGEST_TEXT: usize = 64 << 10;
const MOST_COMPARISONS: usize = 256;
const DEEPEST_NESTING: usize = 32;

/// How two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`symbol` gives the spelling of each")]
pub enum Operator {
    Equal,
    NotEqual,
    AtMost,
    AtLeast,
    Below,
    Above,
    SharesBit,
    Matches,
}

/// Longer operators come before their prefixes.
const OPERATORS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("<", Operator::Below),
    (">", Operator::Above),
    ("&", Operator::SharesBit),
    ("~", Operator::Matches),
];

impl Operator {
    /// How it is written.
    pub fn symbol(self) -> &'static str {
        OPERATORS[self as usize].0
    }

    pub(super) fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Applies it to two numbers.
    pub fn compare(self, left: i128, right: i128) -> bool {
        let accepts = match self {
            Self::Equal | Self::Matches => Ordering::is_eq,
            Self::NotEqual => Ordering::is_ne,
            Self::AtMost => Ordering::is_le,
            Self::AtLeast => Ordering::is_ge,
            Self::Below => Ordering::is_lt,
            Self::Above => Ordering::is_gt,
            Self::SharesBit => return left & right != 0,
        };
        accepts(left.cmp(&right))
    }
}

/// A piece of the text.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    offset: usize,
}

impl Token<'_> {
    pub fn fault(self, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.offset, message)
    }
}

/// `NAME OPERATOR VALUE`, before the name has been looked up.
#[derive(Clone, Copy, Debug)]
pub struct Comparison<'a> {
    pub name: Token<'a>,
    pub operator: Operator,
    symbol: Token<'a>,
    /// Without its quotes.
    pub value: Token<'a>,
}

impl Comparison<'_> {
    /// The error for an operator that the name does not accept.
    pub fn wrong_operator(&self, accepted: &str) -> SyntaxError {
        self.symbol.fault(format!("{} accepts only {accepted}", self.name.text))
    }

    pub fn require_numeric_operator(&self) -> Result<(), SyntaxError> {
        match self.operator {
            Operator::Matches => Err(self.wrong_operator("==, !=, <, <=, >, >= and &")),
            _ => Ok(()),
        }
    }
}

type Parsed<'a> = Result<Expression<Comparison<'a>>, SyntaxError>;

/// Parses `text`, and gives each comparison its meaning with `bind`.
pub fn parse<T>(
    text: &str,
    bind: impl Fn(&Comparison) -> Result<T, SyntaxError>,
) -> Result<Expression<T>, SyntaxError> {
    if text.len() > LONGEST_TEXT {
        return Err(SyntaxError::new(
            0,
            format!("a filter may be at most {LONGEST_TEXT} bytes long"),
        ));
    }
    let mut parser = Parser { text, at: 0, depth: 0, comparisons: 0 };
    let expression = parser.list()?;
    match parser.rest() {
        "" => expression.substitute(&|typed, wanted| Ok(Expression::Test(bind(typed)?, wanted))),
        rest if rest.starts_with(')') => Err(parser.fault("this closes no parenthesis")),
        _ => Err(parser.fault("expected &&, || or a comma")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    comparisons: usize,
}

impl<'a> Parser<'a> {
    /// Skips blanks.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn fault(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.at, message)
    }

    fn take(&mut self, length: usize) -> Token<'a> {
        let token = Token { text: &self.text[self.at..][..length], offset: self.at };
        self.at += length;
        token
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> Token<'a> {
        let rest = self.rest();
        self.take(rest.find(|c| !belongs(c)).unwrap_or(rest.len()))
    }

    fn accept(&mut self, symbol: &str) -> Option<Token<'a>> {
        self.rest().starts_with(symbol).then(|| self.take(symbol.len()))
    }

    fn separated(
        &mut self,
        separator: &str,
        member: fn(&mut Self) -> Parsed<'a>,
    ) -> Result<Vec<Expression<Comparison<'a>>>, SyntaxError> {
        let mut members = vec![member(self)?];
        while self.accept(separator).is_some() {
            members.push(member(self)?);
        }
        Ok(members)
    }

    fn list(&mut self) -> Parsed<'a> {
        self.separated(",", Self::alternatives).map(Expression::all)
    }

    fn alternatives(&mut self) -> Parsed<'a> {
        self.separated("||", Self::conjunction).map(Expression::any)
    }

    fn conjunction(&mut self) -> Parsed<'a> {
        self.separated("&&", Self::factor).map(Expression::all)
    }

    fn factor(&mut self) -> Parsed<'a> {
        let mut negated = false;
        while self.accept("!").is_some() {
            negated = !negated;
        }
        let inner = match self.accept("(") {
            Some(opening) => self.group(opening)?,
            None => Expression::Test(self.comparison()?, true),
        };
        Ok(if negated { !inner } else { inner })
    }

    fn group(&mut self, opening: Token) -> Parsed<'a> {
        self.depth += 1;
        if self.depth > DEEPEST_NESTING {
            return Err(opening.fault(format!("parentheses nest at most {DEEPEST_NESTING} deep")));
        }
        let inner = self.list()?;
        self.depth -= 1;
        match self.accept(")") {
            Some(_) => Ok(inner),
            None if self.rest().is_empty() => Err(opening.fault("this parenthesis is not closed")),
            None => Err(self.fault("expected &&, ||, a comma or )")),
        }
    }

    fn comparison(&mut self) -> Result<Comparison<'a>, SyntaxError> {
        let name = self.take_while(|c| c.is_alphanumeric() || "_.".contains(c));
        if name.text.is_empty() || name.text.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(name.fault("expected a comparison, such as cpu == 0"));
        }
        self.comparisons += 1;
        if self.comparisons > MOST_COMPARISONS {
            return Err(name.fault(format!("a filter has at most {MOST_COMPARISONS} comparisons")));
        }
        let rest = self.rest();
        let known = OPERATORS.iter().find(|(symbol, _)| rest.starts_with(symbol));
        let Some(&(symbol, operator)) = known.filter(|_| !rest.starts_with("&&")) else {
            return Err(self.fault("expected one of == != < <= > >= & ~"));
        };
        Ok(Comparison { name, operator, symbol: self.take(symbol.len()), value: self.value()? })
    }

    fn value(&mut self) -> Result<Token<'a>, SyntaxError> {
        let rest = self.rest();
        if let Some(quote) = rest.chars().next().filter(|c| "'\"".contains(*c)) {
            let length = rest[1..].find(quote).ok_or(self.fault("this quote is not closed"))?;
            return Ok(Token { text: &rest[1..][..length], ..self.take(length + 2) });
        }
        if rest.starts_with("CPUS{") {
            let end = rest.find('}').ok_or(self.fault("this list of CPUs is not closed"))?;
            return Ok(self.take(end + 1));
        }
        let value = self.take_while(|c| !c.is_whitespace() && !",()|&<>='\"".contains(c));
        if value.text.is_empty() { Err(value.fault("expected a value")) } else { Ok(value) }
    }
}
